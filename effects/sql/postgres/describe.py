"""Describing deltas to a person: as a summary, a plan or a diff."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from takeback.contract.secrets.names import is_secret_column
from takeback.contract.text import REDACTED, count, some
from takeback.effects.sql.postgres.dump.entries import Dump, DumpEntry, differences, same_but_for_owner
from takeback.effects.sql.postgres.model import Definition, Delta, TableImage
from takeback.effects.sql.postgres.rows import IN_MEMORY, PostgresRowStore, fields_of

ROWS_SHOWN = 100
_CELL = re.compile(r'[(,]("(?:[^"\\]|""|\\.)*+"|[^",()]*+)')
_DONE = {"create": "created", "drop": "dropped", "rename": "renamed", "alter": "altered", "move": "moved"}


def summary(deltas: list[Delta], store: PostgresRowStore | None = None) -> str:
    told = [f"{_DONE[verb]} {what}" for verb, what in _schema_changes(deltas, store)]
    for table, (gone, came) in _row_counts(deltas, store).items():
        verb = "changed" if gone and came else "deleted" if gone else "inserted"
        told.append(f"{verb} {count(max(gone, came), 'row')} in {_short(table)}")
    told += [f"wrote to {_short(table)}" for delta in deltas if delta.dumps for table in delta.dumps.unread if not told]
    told += [f"lost the {name}" for delta in deltas if delta.dumps for name, _ in delta.dumps.lost]
    told += [f"refreshed {name}" for name in _stale(deltas)]
    return some(told or ["moved a sequence"])


def plan(deltas: list[Delta], store: PostgresRowStore | None = None) -> str:
    told = [f"{verb} {what}" for verb, what in _schema_changes(deltas, store)]
    for table, (gone, came) in _row_counts(deltas, store).items():
        verb = "restore" if gone and came else "delete" if gone else "insert"
        told.append(f"{verb} {count(max(gone, came), 'row')} in {_short(table)}")
    told += [f"refresh {name}" for name in _stale(deltas)]
    return some(told or ["move a sequence"] * bool(deltas), most=8)


def _stale(deltas: list[Delta]) -> list[str]:
    return [f"materialized view {_short(name)}" for delta in deltas if delta.dumps for name, _ in delta.dumps.stale]


def diff(store: PostgresRowStore, deltas: list[Delta]) -> Iterator[str]:
    for delta in deltas:
        renamed = any(old and new and old.short != new.short for old, new in delta.things)
        entries = _entries(store, delta)
        for pair in entries:
            for sign, entry in zip("-+", pair, strict=True):
                only_owner = pair[0] and pair[1] and same_but_for_owner(pair[0], pair[1])
                text = "" if entry is None else entry.give if only_owner else entry.shown
                yield from (f"{sign} {line}" for line in text.splitlines())
        for old, new in [] if entries else delta.things:
            follows_a_rename = old and new and renamed and old.name != new.name and old.short == new.short
            if follows_a_rename:
                continue
            for sign, definition in (("-", old), ("+", new)):
                if definition and (definition.kind != "owner of" or (old and new)):
                    text = str(definition) if definition.kind == "other" else definition.create
                    yield from (f"{sign} {line}" for line in text.strip().splitlines())
        for change in delta.tables:
            before, after = change.old, change.new
            if change.holds == "all" and before and after:
                yield f"{after.name}: {count(before.rows.count, 'row')} before, {after.rows.count:,} after"
            for sign, image in (("-", before), ("+", after)):
                if image and image.rows.count:
                    yield from _rows(store, sign, image, heading=sign == "-" or not _follows(before, image))
        for was, now in delta.sequences:
            if was and now:
                yield f"sequence {now[0]}: from {was[1][0]} to {now[1][0]}"


def _entries(store: PostgresRowStore | None, delta: Delta) -> list[tuple[DumpEntry | None, DumpEntry | None]]:
    """The dump's entries that changed, for a delta whose own definitions do not tell all of the change."""
    needs_dumps = delta.dumps and (delta.dumps.needed or not delta.things)
    if not (store and delta.dumps and needs_dumps):
        return []
    return differences(store, delta) if not delta.things or Dump.load(store, delta.dumps.old).complete else []


def _follows(old: TableImage | None, new: TableImage) -> bool:
    return bool(old and old.rows.count and (old.name, old.names) == (new.name, new.names))


def _rows(store: PostgresRowStore, sign: str, image: TableImage, heading: bool) -> Iterator[str]:
    if heading:
        yield f"{image.name} ({', '.join(image.names)})"
    for _, row in zip(range(ROWS_SHOWN), store.each(image.rows), strict=False):
        yield f"{sign} {_without_secrets(row.decode(), image.names)}"
    if image.rows.count > ROWS_SHOWN:
        yield f"{sign} and {count(image.rows.count - ROWS_SHOWN, 'more row')}"


def _without_secrets(row: str, columns: Sequence[str]) -> str:
    """Redact the values of a row's secret columns.

    A row is shown without its columns' names, so no pattern could tell later which of its values are secrets.
    """
    cells = _CELL.findall(row)
    if len(cells) != len(columns):
        return row
    shown = []
    for column, previous, cell in zip(columns, ["", *cells], cells, strict=False):
        is_secret = is_secret_column(column.strip('"')) or (column == "value" and is_secret_column(previous))
        shown.append(REDACTED if cell and is_secret else cell)
    return f"({','.join(shown)})"


def _row_counts(deltas: list[Delta], store: PostgresRowStore | None) -> dict[str, tuple[int, int]]:
    counts: dict[str, tuple[int, int]] = {}
    for delta in deltas:
        for change in delta.tables:
            old, new = change.old, change.new
            if old and new and change.holds == "changed":
                gone, came = old.rows.count, new.rows.count
            elif old and new and change.holds == "all" and store:
                gone, came = _beside_new_columns(store, old, new, change.kept)
            else:
                continue
            if gone or came:
                earlier = counts.get(new.name, (0, 0))
                counts[new.name] = earlier[0] + gone, earlier[1] + came
    # A summary has room for only a few, so the tables that lose most come first.
    return dict(sorted(counts.items(), key=lambda each: each[1][1] - each[1][0]))


def _beside_new_columns(
    store: PostgresRowStore, old: TableImage, new: TableImage, kept: Sequence[tuple[int, int]]
) -> tuple[int, int]:
    """Count the rows that only one image has, in the columns that did not change. A large table's are only counted."""
    same = [(was, now) for was, now in kept if old.columns[was][1] == new.columns[now][1]]
    if not same or old.rows.size + new.rows.size > IN_MEMORY:
        return max(0, old.rows.count - new.rows.count), max(0, new.rows.count - old.rows.count)
    before = Counter(tuple(row[at] for at, _ in same) for row in map(fields_of, store.each(old.rows)))
    after = Counter(tuple(row[at] for _, at in same) for row in map(fields_of, store.each(new.rows)))
    return (before - after).total(), (after - before).total()


def _schema_changes(deltas: list[Delta], store: PostgresRowStore | None) -> list[tuple[str, str]]:
    """A verb and a name for each change of the schema.

    The parts of a table that comes or goes are not named, and properties only where nothing else is.
    """
    told: list[tuple[str, str]] = []
    for delta in deltas:
        if not (delta.things or delta.dumps):
            continue
        if entries := _entries(store, delta):
            changed = [("alter" if a and b else "create" if b else "drop", e) for a, b in entries if (e := a or b)]
            changed.sort(key=lambda each: (not each[1].table, not each[1].subject))
            told += [(verb, _short(entry.name)) for verb, entry in changed]
            continue
        whole = {each.name for pair in delta.things if not all(pair) for each in pair if each and each.kind == "table"}
        renames = [(old, new) for old, new in delta.things if old and new and old.short != new.short]
        found: list[tuple[str, Definition, str]] = [("rename", old, f" to {new.short}") for old, new in renames]
        for old, new in delta.things:
            definition = new or old
            is_named_by_itself = definition and (definition.kind == "table" or definition.table not in whole)
            is_among_renames = old and new and renames
            if definition and is_named_by_itself and not is_among_renames:
                found.append(("alter" if old and new else "create" if new else "drop", definition, ""))
        found.sort(key=lambda each: each[1].kind not in ("table", "column"))
        main = [each for each in found if each[1].short or each[1].kind in ("trigger", "extension", "other")] or found
        told += [(verb, _short(str(definition)) + more) for verb, definition, more in main]
    return list(dict.fromkeys(told))


def _short(text: str) -> str:
    return text.removeprefix("public.").replace(" public.", " ")
