"""The effect of one transaction, or of all that changed between two snapshots.

Each revert or redo leaves a receipt of what it wrote, and the next one reverts that. So a redo returns what force
overwrote.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from takeback.effects.base.context import PreviewState, Site
from takeback.effects.base.effect import Effect, Stuck, Unavailable, check_stays_gone
from takeback.effects.sql.sqlite import database_file, describe
from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.restore import database
from takeback.effects.sql.sqlite.restore.database import RestoreOptions, SqliteRestoreResult
from takeback.effects.sql.sqlite.restore.references import Row
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.store.runs import effect_log
from takeback.store.system.atomic_files import write_file

_LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


class SqliteEffect(Effect):
    kind = "sql.sqlite"
    can_redo = True

    path: str
    change: SqliteChange = SqliteChange()
    why_not: str | None = None
    assigned: tuple[str, ...] = ()
    """The columns that it is known to have set to plain values."""
    inode: int | None = None
    """For a workflow's step. Another worker may have a database of its own at the same path."""

    @property
    def summary(self) -> str:
        what = describe.summary(self.change) if self.change else "a change that cannot be taken back"
        return f"{os.path.basename(self.path) or 'a database in memory'}: {what}"

    @property
    def irreversible(self) -> str | None:
        return self.why_not and f"{self.why_not}."

    @property
    def alters_schema(self) -> bool:
        change = self.change
        return bool(change.before.items or change.after.items or any(not it.indivisible for it in change.rebuilds))

    @property
    def paths(self) -> Sequence[str]:
        return [self.path] if self.path else []

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [["sqlite", self.path]]

    @property
    def compares_first(self) -> bool:
        return True

    def describe(self, site: Site) -> Iterator[str]:
        yield f"SQLite database {self.path}"
        with SqliteRowStore(site.recorder.home) as store:
            yield from describe.lines(store, self.change)

    def check(self, site: Site) -> Sequence[str]:
        from takeback.effects.sql.sqlite.preview_copies import PreviewCopies

        with PreviewState() as own:
            try:
                copy = PreviewCopies.within(site.preview or own).of(self.path)
            except sqlite3.Error as error:
                raise Stuck(f"{self.path} could not be read: {error}.") from None
            restored = self._revert_or_redo(site, copy, previewing=True)
        if restored.receipt is None:
            return [f"leave {self.path}, which is already as it should be"]
        what = describe.summary(restored.receipt if site.redoing else restored.receipt.inverse())
        return [
            f"{'redo' if site.redoing else 'take back'} in {self.path}: {what}",
            *restored.overwritten.lines,
            *restored.notes,
        ]

    def revert(self, site: Site) -> str | None:
        is_another_file = self.inode and os.path.exists(self.path) and os.stat(self.path).st_ino != self.inode
        if is_another_file and not site.force:
            reason = f"{self.path} is not the file that the step changed: each worker may have its own."
            raise Stuck(f"{reason} If it has only been moved here, --force goes ahead.")
        repeated = _receipt_path(site, _turn(site)).exists()
        restored = self._revert_or_redo(site, self.path)
        if restored.receipt is None and not repeated:
            return (
                "It was never committed."
                if site.outcome == "unknown" and not site.moves
                else "It was already as it should be."
            )
        return "; ".join(restored.notes) or None

    def redo(self, site: Site) -> str | None:
        return self.revert(site)

    def _revert_or_redo(self, site: Site, path: str, previewing: bool = False) -> SqliteRestoreResult:
        turn = _turn(site)
        earlier = next((each for n in reversed(range(turn)) if (each := _receipt_at(site, n)) is not None), None)
        change = self.change if earlier is None else earlier
        receipt = _receipt_path(site, turn)
        # That of an attempt which failed, or was killed and then failed, is good if the database turns out so.
        unconfirmed = receipt.with_name("unconfirmed.json")
        if unconfirmed.exists() and not previewing:
            unconfirmed.replace(receipt)
        repeated = receipt.exists() or unconfirmed.exists()
        uncertain = site.outcome == "unknown" and earlier is None
        options = RestoreOptions(
            force=site.force,
            may_be_absent=repeated or uncertain,
            assigned=self.assigned,
            excuse=lambda rows: self._written_earlier(site, rows),
        )

        def keep_receipt(restored: SqliteRestoreResult) -> None:
            restored.overwritten.confirm(site)
            if restored.receipt is None and not repeated:
                check_stays_gone(site)
            has_new_receipt = restored.receipt is not None or not repeated
            if not previewing and has_new_receipt:
                store.commit()
                otherwise = SqliteChange() if uncertain else change.inverse()
                write_file(receipt, _changes().dump_json(restored.receipt or otherwise))

        with SqliteRowStore(site.recorder.home) as store:
            try:
                with database_file.for_restoring(path, change, options.may_be_absent, previewing) as db:
                    restored = (
                        database.revert(db, store, change, options, keep_receipt) if db else SqliteRestoreResult()
                    )
                    if db is None:
                        keep_receipt(restored)
            except Exception as error:
                if not previewing and receipt.exists():
                    receipt.replace(unconfirmed)
                if isinstance(error, sqlite3.Error):
                    failure = Unavailable if getattr(error, "sqlite_errorcode", 0) & 0xFF in _LOCKED else Stuck
                    raise failure(f"{self.path} could not be restored: {error}.") from None
                raise
        restored.notes += database_file.remove_if_new(path, change)
        return restored

    def _written_earlier(self, site: Site, rows: set[Row]) -> set[Row]:
        found: set[Row] = set()
        with SqliteRowStore(site.recorder.home) as store:
            for stored in effect_log.load_all(site.recorder.log):
                if stored.key == site.key:
                    break
                is_of_this_database = stored.kind == self.kind and stored.data and stored.data["path"] == self.path
                if is_of_this_database and not stored.empty:
                    change = SqliteEffect.model_validate(stored.data).change
                    parts = [(each.shape, each.rows, each.width) for each in change.edits]
                    parts += [(c.shape, c.rows, len(c.shape.fields)) for e in change.rebuilds if (c := e.after)]
                    for shape, held, width in parts:
                        if any(table == shape.name for table, _ in rows):
                            keys = (row[0] if shape.by_rowid else None for row in store.read(held, width))
                            found.update(row for key in keys if (row := (shape.name, key)) in rows)
        return found


@cache
def _changes() -> TypeAdapter[SqliteChange]:
    return TypeAdapter(SqliteChange)


def _turn(site: Site) -> int:
    """The number of this revert's receipt. A step has no redo, so each of its reverts repeats the first."""
    return site.moves if site.recorder.run else 0


def _receipt_path(site: Site, number: int) -> Path:
    return site.folder / f"receipt-{number}.json"


def _receipt_at(site: Site, number: int) -> SqliteChange | None:
    path = _receipt_path(site, number)
    return _changes().validate_json(path.read_bytes()) if path.exists() else None
