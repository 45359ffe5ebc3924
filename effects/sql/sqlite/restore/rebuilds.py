"""Taking a table back to its earlier definition and rows, along with what others have written to it since."""

from dataclasses import dataclass

from takeback.effects.sql.sqlite.change import Copy, TableRebuild
from takeback.effects.sql.sqlite.change_from_logs import copy_of
from takeback.effects.sql.sqlite.describe import rows_named
from takeback.effects.sql.sqlite.query_runner import listed, quoted
from takeback.effects.sql.sqlite.schema import Schema, balanced, same
from takeback.effects.sql.sqlite.staging import StagingTables


@dataclass(frozen=True)
class Theirs:
    """The rows that others have written, in the fields that the table has now, and whether each is still there."""

    table: str
    carried: dict[int, int]
    """For a field of the earlier table, its place in the later one."""


def compare(staging: StagingTables, schema: Schema, rebuild: TableRebuild) -> Theirs | str | None:
    """Return the rows of others that can be carried over, or the conflict."""
    after = rebuild.after
    if after is None:
        return None
    shape = after.shape
    if shape.name not in schema.tables:
        return f"the table {shape.name} has been dropped or renamed since"
    if schema.tables[shape.name].sql != after.sql:
        return f"the table {shape.name} has been altered since"
    theirs = _written_since(staging, after)
    if not staging.db.one(f"SELECT 1 FROM {theirs} LIMIT 1"):
        return None
    carried = _carried(staging, rebuild.before, after) if rebuild.before and not rebuild.indivisible else None
    source = f"{theirs} x WHERE 1"
    if rebuild.before and carried:
        source = _beyond_carrying(staging, schema, rebuild.before, after, Theirs(theirs, carried))
    return rows_named(staging.db, shape, shape.slots("x.f"), source) or Theirs(theirs, carried or {})


def as_it_stands(staging: StagingTables, schema: Schema, table: str) -> Copy | None:
    return copy_of(staging.db, staging.store, schema, table) if table in schema.tables else None


def fill(staging: StagingTables, before: Copy, theirs: Theirs | None) -> None:
    """Fill a table that has just been created, with its earlier rows and those of others."""
    shape = before.shape
    old = before.shape.slots("w.f")
    insert = f"INSERT OR ABORT INTO {shape.table}"
    if theirs is None:
        return staging.db.run(f"{insert} ({shape.names}) SELECT {listed(old)} FROM {staging.table(before)} w")
    new = {index: f"x.f{place}" for index, place in theirs.carried.items()}
    match = shape.same_key([f"x.f{index}" for index in range(shape.keys)], old)
    merged = listed(f"iif(x.here, {new[index]}, {each})" if index in new else each for index, each in enumerate(old))
    kept = f"{staging.table(before)} w LEFT JOIN {theirs.table} x ON {match} WHERE x.here IS NOT 0"
    staging.db.run(f"{insert} ({shape.names}) SELECT {merged} FROM {kept}")
    known = f"SELECT 1 FROM {staging.table(before)} w WHERE {shape.same_key(old, shape.slots('x.f'))}"
    names = listed(quoted(shape.fields[index]) for index in new)
    added = f"{theirs.table} x WHERE x.here AND NOT EXISTS ({known})"
    staging.db.run(f"{insert} ({names}) SELECT {listed(new.values())} FROM {added}")


def _written_since(staging: StagingTables, after: Copy) -> str:
    shape = after.shape
    left = staging.table(after)
    now, then = shape.of("t"), shape.slots("e.f")
    theirs = staging.new_table(shape, [*shape.slots("f"), "here"])
    as_left = f"SELECT 1 FROM {left} e WHERE {shape.same_key(then, now)} AND {shape.same(then, now)}"
    staging.db.run(f"INSERT INTO {theirs} SELECT {listed(now)}, 1 FROM {shape.table} t WHERE NOT EXISTS ({as_left})")
    still_here = f"SELECT 1 FROM {shape.table} t WHERE {shape.at(now, then)}"
    staging.db.run(f"INSERT INTO {theirs} SELECT *, 0 FROM {left} e WHERE NOT EXISTS ({still_here})")
    return theirs


def _carried(staging: StagingTables, before: Copy, after: Copy) -> dict[int, int] | None:
    """Pair the fields of the earlier table with those of the later one, by name.

    Under another name, a field or a table is the same only if it held the same.
    """
    old, new = before.shape, after.shape
    carried = {index: new.fields.index(name) for index, name in enumerate(old.fields) if name in new.fields}
    renamed = [
        index
        for index, (was, is_) in enumerate(zip(old.fields, new.fields, strict=False))
        if len(old.fields) == len(new.fields) and was not in new.fields and is_ not in old.fields
    ]
    if (old.keys, old.by_rowid, old.hidden_key) != (new.keys, new.by_rowid, new.hidden_key):
        return None

    def held_the_same(indexes: list[int]) -> bool:
        w, e = ([f"{alias}.f{index}" for index in indexes] for alias in "we")
        same_key = new.same_key(new.slots("e.f"), old.slots("w.f"))
        join = f"{staging.table(before)} w JOIN {staging.table(after)} e ON {same_key}"
        matching = staging.db.one(f"SELECT count(*) FROM {join} WHERE {same(w, e)}")
        return bool(matching == before.rows.count == after.rows.count)

    if old.name != new.name and not held_the_same(list(carried)):
        return None
    carried |= {index: index for index in renamed if held_the_same([index])}
    return carried if all(carried.get(index) == index for index in range(old.keys)) else None


def _beyond_carrying(staging: StagingTables, schema: Schema, before: Copy, after: Copy, theirs: Theirs) -> str:
    """A query's source for others' rows that the action changed too, or that use a column that is to go."""
    shape = after.shape
    key = after.shape.slots("x.f")
    old, left = ([f"{a}.f{n}" for n in each] for a, each in (("w", theirs.carried), ("e", theirs.carried.values())))
    defaults = {column[1]: column[4] or "NULL" for column in schema.pragma("table_xinfo", shape.name)}
    going = [(place, name) for place, name in enumerate(shape.fields) if place not in theirs.carried.values()]
    unused = [
        f"iif(e.f0 IS NULL, t.{quoted(name)} IS ({defaults[name]}) OR x.f{place} IS NULL, "
        f"{same([f'x.f{place}'], [f'e.f{place}'])})"
        for place, name in going
    ]
    return (
        f"{theirs.table} x LEFT JOIN {staging.table(before)} w ON {shape.same_key(before.shape.slots('w.f'), key)} "
        f"LEFT JOIN {staging.table(after)} e ON {shape.same_key(shape.slots('e.f'), key)} "
        f"LEFT JOIN {shape.table} t ON {shape.at(shape.of('t'), key)} "
        f"WHERE NOT ({same(old, left)} AND (NOT x.here OR {balanced(unused)}))"
    )
