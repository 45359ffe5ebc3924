"""What two snapshots show beyond the transactions that tracked connections have journaled between them."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import Ledger
from takeback.effects.sql.postgres import describe
from takeback.effects.sql.postgres.dump.entries import NOT_OF_THE_SCHEMA, differences
from takeback.effects.sql.postgres.effect import PostgresChange, Stored
from takeback.effects.sql.postgres.model import Rows, Side, Step, TableChange, Thing
from takeback.effects.sql.postgres.rows import Shelf, fields_of, record_of
from takeback.store.runs.effect_log import StoredEffect


def remainder(
    ledger: Ledger, whole: Effect, effects: Iterable[StoredEffect], names: Sequence[str]
) -> tuple[Effect | None, bool]:
    """As a change made after those transactions. Also whether there is more, which cannot be put in that order."""
    own = (each.data for each in effects if each.kind == PostgresChange.kind and not each.empty)
    commits = [data for data in own if data["commit"] and data["database"] in names]
    if not commits:
        return whole, False
    assert isinstance(whole, PostgresChange)
    if whole.locales:  # The database was dropped.
        return whole, True
    with Shelf(ledger.home) as shelf:
        stored = (PostgresChange.model_validate_json(json.dumps(data)).change for data in commits)
        [step], journaled = whole.change.read(shelf), [part for each in stored for part in each.read(shelf)]
        rest, is_mingled = _without(shelf, step, journaled)
        is_migrated = any(each.things for each in journaled)
        if is_migrated:  # The dumps hold that migration too, so what only they could carry is lost.
            rest, is_mingled = replace(rest, dumps=None), is_mingled or _needs_dumps(shelf, rest)
        if not rest:
            return None, is_mingled
        fields = {
            "what": describe.summary([rest], shelf),
            "schema_differs": bool(rest.things) if is_migrated else whole.schema_differs,
            "only_sequences": not replace(rest, sequences=[]),
            "change": Stored.of(shelf, [rest]),
        }
    return whole.model_copy(update=fields), is_mingled


def _needs_dumps(shelf: Shelf, step: Step) -> bool:
    if step.dumps is None:
        return False
    kinds = {entry.kind for pair in differences(shelf, step) for entry in pair if entry}
    return bool(step.dumps.unread or (step.things and step.dumps.needed) or not kinds.isdisjoint(NOT_OF_THE_SCHEMA))


def _without(shelf: Shelf, whole: Step, journaled: list[Step]) -> tuple[Step, bool]:
    pairs = [pair for step in journaled for pair in step.things]
    touched = {thing.key for pair in pairs for thing in pair if thing}
    things = [pair for pair in whole.things if not any(thing and thing.key in touched for thing in pair)]
    is_mingled = _net(whole.things) != _net([*pairs, *things])

    family = _families([whole, *journaled])
    reshaped = {family.get(thing.table or thing.name) for pair in pairs for thing in pair if thing}
    by_table: dict[str, list[TableChange]] = {}
    for change in (change for step in journaled for change in step.tables):
        by_table.setdefault(family[_name_of(change)], []).append(change)
    seen = {family[_name_of(change)]: change for change in whole.tables}
    tables = []
    for name in dict.fromkeys([*seen, *by_table]):
        total, parts = seen.get(name), by_table.get(name, [])
        if total and not parts and not (name in reshaped and total.holds == "all"):
            tables.append(total)
        elif parts and (later := _after_rows(shelf, total, parts)):
            tables += [later] if later.holds == "all" or any(side.rows.count for side in _sides([later])) else []
        elif not _adds_up(shelf, total, parts):
            is_mingled = True

    # What belongs to a table that is left out cannot be put back without it.
    left_out = seen.keys() - {family[_name_of(change)] for change in tables}
    kept = [pair for pair in things if left_out.isdisjoint(family.get(it.table or it.name) for it in pair if it)]
    moved = {at[0] for step in journaled for pair in step.sequences for at in pair if at}
    moved |= {name for _, name in touched}
    sequences = [pair for pair in whole.sequences if not any(at and at[0] in moved for at in pair)]
    return replace(whole, tables=tables, things=kept, sequences=sequences), is_mingled or kept != things


def _net(pairs: Iterable[tuple[Thing | None, Thing | None]]) -> dict[Thing, int]:
    counts: Counter[Thing] = Counter()
    for old, new in pairs:
        counts.subtract([old] if old else [])
        counts.update([new] if new else [])
    return {thing: count for thing, count in counts.items() if count}


def _families(steps: list[Step]) -> dict[str, str]:
    """One name for all those that a table has had."""
    groups = [[side.name for side in _sides([change])] for step in steps for change in step.tables]
    groups += [[each.name for each in pair if each and each.kind == "table"] for step in steps for pair in step.things]
    family: dict[str, str] = {}
    for names in filter(None, groups):
        first, last = (family.setdefault(name, name) for name in (names[0], names[-1]))
        if first != last:
            family = {name: first if state == last else state for name, state in family.items()}
    return family


def _after_rows(shelf: Shelf, total: TableChange | None, parts: list[TableChange]) -> TableChange | None:
    """The rest, if the parts only changed rows, and all of the rest can have come after them."""
    start = total.old if total else parts[0].old
    if start is None or any(part.holds != "changed" for part in parts):
        return None
    if any((side.name, side.columns) != (start.name, start.columns) for side in _sides(parts)):
        return None
    gone, came = [part.old for part in parts], [part.new for part in parts]
    if total and total.holds == "all":
        rows, unknown = shelf.difference(_joined(shelf, [start, *came]), _joined(shelf, gone))
        return None if unknown.count else replace(total, old=replace(start, rows=rows))
    old, new = (total.old, total.new) if total else (None, None)
    was, now = shelf.difference(_joined(shelf, [old, *came]), _joined(shelf, [new, *gone]))
    if shelf.difference(now, _joined(shelf, [new]))[0].count:
        return None
    return TableChange(replace(start, rows=was), replace(new or start, rows=now))


def _adds_up(shelf: Shelf, total: TableChange | None, parts: list[TableChange]) -> bool:
    """Whether the parts explain the total, in the columns that the table has had all along."""
    totals = [total] if total else []
    sides = _sides([*totals, *parts])
    common = [column for column in sides[0].columns if all(column in side.columns for side in sides)]
    one = _joined(shelf, [*(each.old for each in totals), *(each.new for each in parts)], common)
    other = _joined(shelf, [*(each.new for each in totals), *(each.old for each in parts)], common)
    return not any(rows.count for rows in shelf.difference(one, other))


def _joined(shelf: Shelf, sides: Sequence[Side | None], columns: list[tuple[str, str]] | None = None) -> Rows:
    def rows_of(side: Side) -> Iterable[bytes]:
        if columns is None:
            return shelf.chunks(side.rows)
        places = [side.columns.index(column) for column in columns]
        return (record_of([fields[at] for at in places]) for fields in map(fields_of, shelf.each(side.rows)))

    return shelf.put(chain.from_iterable(rows_of(side) for side in sides if side))


def _sides(changes: Iterable[TableChange]) -> list[Side]:
    return [side for change in changes for side in (change.old, change.new) if side]


def _name_of(change: TableChange) -> str:
    return _sides([change])[0].name
