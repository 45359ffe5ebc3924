"""Setting sequences after a revert or a redo. None may come to hand out a value that is in use."""

from contextlib import nullcontext

import psycopg

from takeback.effects.sql.postgres.model import Delta, Position
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.effects.sql.postgres.restore.missed_parts import Missed, attempt
from takeback.effects.sql.postgres.schema import SEQUENCES, PostgresSchema, SchemaObject


def place(
    db: QueryRunner,
    delta: Delta,
    schema: PostgresSchema,
    was: dict[str, Position],
    force: bool,
    missed: Missed | None = None,
) -> None:
    """Set each sequence to where it belongs. `was` has the positions from before any of them was made anew."""
    planned = {new[0]: (old and old[1], new[1]) for old, new in delta.sequences if new}
    now = schema.positions(db)
    # Nobody else can see those that have just been made, so they need no care.
    fresh = {name: planned[name][1] for name in planned.keys() & now.keys() - was.keys() if missed is not None}
    calls = "".join(f"select setval({literal(name)}, {at[0]}, {at[1]});" for name, at in fresh.items())
    placed = fresh if calls and not attempt(db, calls) else {}
    for found in schema.of_kind(*SEQUENCES):
        if (name := found.definition.name) in placed:
            continue
        wanted = position = was.get(name)
        with missed.noting(db, f"position of {name}") if missed is not None and name in planned else nullcontext():
            if name in planned:
                left, wanted = planned[name]
                backwards = position and _order(found, wanted) < _order(found, position)
                # It goes back only if nobody has drawn from it since, or if its column shows that nothing came of it.
                is_drawn = position != left and not (force and delta.dumps and found.facts["column"])
                would_repeat_values = backwards and (is_drawn or found.facts["cache"] > 1 or _in_use(db, found, wanted))
                if would_repeat_values:
                    wanted = position
            if wanted and name in now and wanted != now[name]:
                _set(db, found, now[name], wanted)


def _order(found: SchemaObject, position: Position) -> tuple[int, bool]:
    return position[0] * (1 if found.facts["step"] > 0 else -1), position[1]


def _in_use(db: QueryRunner, found: SchemaObject, position: Position) -> bool:
    if not found.facts["column"]:
        return False
    beyond = (">" if found.facts["step"] > 0 else "<") + ("" if position[1] else "=")
    query = f"select 1 from {found.facts['table']} t where t.{found.facts['column']} {beyond} {position[0]} limit 1"
    try:
        with db.savepoint():
            return bool(db.run(query))
    except psycopg.errors.UndefinedFunction:  # The column holds no numbers.
        return True


def _set(db: QueryRunner, found: SchemaObject, seen: Position, wanted: Position) -> None:
    # This change of nothing locks the sequence, and makes `setval` part of the transaction.
    name = found.definition.name
    db.run(f"ALTER SEQUENCE {name} CACHE {found.facts['cache']}")
    now: Position = tuple(db.json(f"select json_build_array(last_value, is_called) from {name}"))
    if now == seen or _order(found, wanted) > _order(found, now):
        db.run(f"select setval({literal(name)}, {wanted[0]}, {wanted[1]})")
