"""Working out the change between two private copies of a database, by their contents."""

from dataclasses import replace
from pathlib import Path

from takeback.effects.sql.sqlite.change import SqliteChange
from takeback.effects.sql.sqlite.change_from_logs import RowLog, State, copy_of, paired
from takeback.effects.sql.sqlite.database_file import facts
from takeback.effects.sql.sqlite.query_runner import Handle, address, literal, opened, quoted
from takeback.effects.sql.sqlite.restore import references
from takeback.effects.sql.sqlite.restore.database import MOST_ORPHANS
from takeback.effects.sql.sqlite.rows import SqliteRowStore
from takeback.effects.sql.sqlite.schema import Schema


def between(store: SqliteRowStore, before: Path, after: Path) -> SqliteChange:
    """Compare two copies. A copy that is not there stands for no database."""
    was, is_ = before.exists(), after.exists()
    with opened(str(before), "rwc") as db:
        encoding = db.one("PRAGMA encoding")
        is_blank = not db.one("SELECT count(*) FROM sqlite_master")
        settings = Schema(db).settings()
        file = facts(db, "main", before.stat().st_mode)
    with opened(str(after), "rwc") as db:
        db.run(f"PRAGMA encoding = {literal(encoding)}")  # It counts only if there is nothing yet.
        db.run("ATTACH ? AS earlier", [":memory:" if is_blank else address(str(before), "rw")])
        db.run("PRAGMA temp.journal_mode = OFF")
        old = Schema(db, "earlier")
        new = Schema(db)
        start = State(old, old.counters(), settings)
        end = State(new, new.counters(), new.settings())
        change = replace(_of_tables(db, store, old, new), before=start.beside(end), after=end.beside(start))
        if was and not is_:
            change = replace(change, before=replace(change.before, file=file))
        elif is_ and not was:
            change = replace(change, after=replace(change.after, file=facts(db, "main", after.stat().st_mode)))
        orphans = references.orphans(db, old, references.tables_of(change))
    for path, existed in ((before, was), (after, is_)):
        if not existed:
            path.unlink()
    return replace(change, orphans=tuple(orphans.elements()) if orphans.total() <= MOST_ORPHANS else None)


def _of_tables(db: Handle, store: SqliteRowStore, old: Schema, new: Schema) -> SqliteChange:
    kept = [name for name, item in old.tables.items() if new.tables.get(name) == item]
    edits = {name: edit for number, name in enumerate(kept) if (edit := _log(db, new, name, number).edit(db, store))}
    changed = {*edits, *({*old.tables, *new.tables} - {*kept})}
    owners = {schema.owner_of(name) for schema in (old, new) for name in changed} - {None}
    kept = [name for name in kept if old.owner_of(name) not in owners and new.owner_of(name) not in owners]
    copies = [{name: copy_of(db, store, each, name) for name in each.tables if name not in kept} for each in (old, new)]
    rows = tuple(edit for name, edit in edits.items() if name in kept)
    return SqliteChange(edits=rows, rebuilds=paired(copies[0], copies[1], old, new))


def _log(db: Handle, schema: Schema, table: str, number: int) -> RowLog:
    shape = schema.shape(table)
    earlier = f"earlier.{quoted(table)}"
    log = RowLog(shape, f"takeback_log_{number}")
    one = shape.of("t")
    other = shape.of("u")
    log.create(db)
    match = f"u WHERE {shape.at(other, one)}"
    db.run(log.noting(earlier, f"NOT EXISTS (SELECT 1 FROM {shape.table} {match} AND {shape.same(one, other)})"))
    db.run(log.noting_absent(shape.table, f"NOT EXISTS (SELECT 1 FROM {earlier} {match})"))
    return log
