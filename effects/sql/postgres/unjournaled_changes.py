"""Finding what two snapshots show beyond the transactions that tracked connections journaled between them."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.postgres import describe
from takeback.effects.sql.postgres.dump.entries import NOT_OF_THE_SCHEMA, differences
from takeback.effects.sql.postgres.effect import PostgresEffect, StoredDeltas
from takeback.effects.sql.postgres.model import Definition, Delta, PostgresRows, TableChange, TableImage
from takeback.effects.sql.postgres.rows import PostgresRowStore, fields_of, record_of
from takeback.store.runs.effect_log import StoredEffect


def remainder(
    recorder: EffectRecorder, whole: Effect, effects: Iterable[StoredEffect], names: Sequence[str]
) -> tuple[Effect | None, bool]:
    """Return the rest as an effect that came after those transactions, and whether there is more, which did not."""
    own = (each.data for each in effects if each.kind == PostgresEffect.kind and not each.empty)
    commits = [data for data in own if data["commit"] and data["database"] in names]
    if not commits:
        return whole, False
    assert isinstance(whole, PostgresEffect)
    if whole.locales:  # The database was dropped.
        return whole, True
    with PostgresRowStore(recorder.home) as store:
        stored = (PostgresEffect.model_validate_json(json.dumps(data)).change for data in commits)
        [delta] = whole.change.read(store)
        journaled = [part for each in stored for part in each.read(store)]
        rest, is_mixed = _without(store, delta, journaled)
        is_migrated = any(each.things for each in journaled)
        if is_migrated:  # The dumps hold that migration too, so what only they could carry is lost.
            rest, is_mixed = replace(rest, dumps=None), is_mixed or _needs_dumps(store, rest)
        if not rest:
            return None, is_mixed
        fields = {
            "what": describe.summary([rest], store),
            "schema_differs": bool(rest.things) if is_migrated else whole.schema_differs,
            "only_sequences": not replace(rest, sequences=[]),
            "change": StoredDeltas.of(store, [rest]),
        }
    return whole.model_copy(update=fields), is_mixed


def _needs_dumps(store: PostgresRowStore, delta: Delta) -> bool:
    if delta.dumps is None:
        return False
    kinds = {entry.kind for pair in differences(store, delta) for entry in pair if entry}
    return bool(delta.dumps.unread or (delta.things and delta.dumps.needed) or not kinds.isdisjoint(NOT_OF_THE_SCHEMA))


def _without(store: PostgresRowStore, whole: Delta, journaled: list[Delta]) -> tuple[Delta, bool]:
    pairs = [pair for delta in journaled for pair in delta.things]
    touched = {definition.key for pair in pairs for definition in pair if definition}
    things = [pair for pair in whole.things if not any(definition and definition.key in touched for definition in pair)]
    is_mixed = _net(whole.things) != _net([*pairs, *things])

    canonical = _canonical_names([whole, *journaled])
    reshaped = {
        canonical.get(definition.table or definition.name) for pair in pairs for definition in pair if definition
    }
    by_table: dict[str, list[TableChange]] = {}
    for change in (change for delta in journaled for change in delta.tables):
        by_table.setdefault(canonical[_name_of(change)], []).append(change)
    seen = {canonical[_name_of(change)]: change for change in whole.tables}
    tables = []
    for name in dict.fromkeys([*seen, *by_table]):
        total = seen.get(name)
        parts = by_table.get(name, [])
        is_migrated = total and name in reshaped and total.holds == "all"
        if total and not parts and not is_migrated:
            tables.append(total)
        elif parts and (later := _after_rows(store, total, parts)):
            tables += [later] if later.holds == "all" or any(image.rows.count for image in _images([later])) else []
        elif not _adds_up(store, total, parts):
            is_mixed = True

    # What belongs to a table that is left out cannot be put back without it.
    left_out = seen.keys() - {canonical[_name_of(change)] for change in tables}
    kept = [pair for pair in things if left_out.isdisjoint(canonical.get(it.table or it.name) for it in pair if it)]
    moved = {at[0] for delta in journaled for pair in delta.sequences for at in pair if at}
    moved |= {name for _, name in touched}
    sequences = [pair for pair in whole.sequences if not any(at and at[0] in moved for at in pair)]
    return replace(whole, tables=tables, things=kept, sequences=sequences), is_mixed or kept != things


def _net(pairs: Iterable[tuple[Definition | None, Definition | None]]) -> dict[Definition, int]:
    counts: Counter[Definition] = Counter()
    for old, new in pairs:
        counts.subtract([old] if old else [])
        counts.update([new] if new else [])
    return {definition: count for definition, count in counts.items() if count}


def _canonical_names(deltas: list[Delta]) -> dict[str, str]:
    """Map all the names that a table has had to one of them."""
    groups = [[image.name for image in _images([change])] for delta in deltas for change in delta.tables]
    groups += [
        [each.name for each in pair if each and each.kind == "table"] for delta in deltas for pair in delta.things
    ]
    canonical: dict[str, str] = {}
    for names in filter(None, groups):
        first, last = (canonical.setdefault(name, name) for name in (names[0], names[-1]))
        if first != last:
            canonical = {name: first if state == last else state for name, state in canonical.items()}
    return canonical


def _after_rows(store: PostgresRowStore, total: TableChange | None, parts: list[TableChange]) -> TableChange | None:
    """The rest, if the parts only changed rows, and all of the rest can have come after them."""
    start = total.old if total else parts[0].old
    if start is None or any(part.holds != "changed" for part in parts):
        return None
    if any((image.name, image.columns) != (start.name, start.columns) for image in _images(parts)):
        return None
    gone, came = [part.old for part in parts], [part.new for part in parts]
    if total and total.holds == "all":
        rows, unknown = store.difference(_joined(store, [start, *came]), _joined(store, gone))
        return None if unknown.count else replace(total, old=replace(start, rows=rows))
    old, new = (total.old, total.new) if total else (None, None)
    was, now = store.difference(_joined(store, [old, *came]), _joined(store, [new, *gone]))
    if store.difference(now, _joined(store, [new]))[0].count:
        return None
    return TableChange(replace(start, rows=was), replace(new or start, rows=now))


def _adds_up(store: PostgresRowStore, total: TableChange | None, parts: list[TableChange]) -> bool:
    """Whether the parts explain the total, in the columns that the table has had all along."""
    totals = [total] if total else []
    images = _images([*totals, *parts])
    common = [column for column in images[0].columns if all(column in image.columns for image in images)]
    one = _joined(store, [*(each.old for each in totals), *(each.new for each in parts)], common)
    other = _joined(store, [*(each.new for each in totals), *(each.old for each in parts)], common)
    return not any(rows.count for rows in store.difference(one, other))


def _joined(
    store: PostgresRowStore, images: Sequence[TableImage | None], columns: list[tuple[str, str]] | None = None
) -> PostgresRows:
    def rows_of(image: TableImage) -> Iterable[bytes]:
        if columns is None:
            return store.chunks(image.rows)
        places = [image.columns.index(column) for column in columns]
        return (record_of([fields[at] for at in places]) for fields in map(fields_of, store.each(image.rows)))

    return store.put(chain.from_iterable(rows_of(image) for image in images if image))


def _images(changes: Iterable[TableChange]) -> list[TableImage]:
    return [image for change in changes for image in (change.old, change.new) if image]


def _name_of(change: TableChange) -> str:
    return _images([change])[0].name
