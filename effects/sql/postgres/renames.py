"""Giving objects their other names, so that whatever depends on them follows."""

from takeback.effects.sql.postgres.catalogue import Catalogue, Found
from takeback.effects.sql.postgres.model import Thing
from takeback.effects.sql.postgres.wire import Wire, literal

_WITHIN_A_TABLE = {"column": "COLUMN"} | dict.fromkeys(("constraint", "foreign key", "not null of"), "CONSTRAINT")


def rename(wire: Wire, live: Catalogue, pairs: list[tuple[Found, Thing | None]]) -> bool:
    """Each goes by a passing name, so that two can swap. One that is to be dropped only makes way."""
    pairs = [(old, new) for old, new in pairs if old.thing.short and (new is None or new.short)]
    moving = [
        (old, new) for old, new in pairs if new and (old.thing.schema, old.thing.short) != (new.schema, new.short)
    ]
    if not moving:
        return False
    wanted = {new.short for _, new in moving}
    in_the_way = [old for old, new in pairs if new is None and old.thing.short in wanted]

    def address(found: Found) -> tuple[str, str]:
        catalogue, oid, *_ = found.id.split(":")
        name, schema = wire.json(
            f"select json_build_array(identity, schema) from pg_identify_object({catalogue}, {oid}, 0)"
        )
        return f"{'sequence' if found.thing.kind == 'identity' else found.thing.kind} {name}", schema

    def call(found: Found, was: str | None, name: str | None) -> None:
        if word := _WITHIN_A_TABLE.get(found.thing.kind):
            table, _ = address(live.by_key["table", str(found.thing.table)])
            wire.run(f"ALTER {table} RENAME {word} {was} TO {name}")
        else:
            wire.run(f"ALTER {address(found)[0]} RENAME TO {name}")

    renamed = [old for old, _ in moving] + in_the_way
    for at, old in enumerate(renamed):
        call(old, old.thing.short, f"takeback_passing_{at}")
    # Schemas come first, and then tables, which take their indexes and sequences along.
    order = {"schema": 0, "table": 1, "materialized view": 1}
    for at, (old, new) in sorted(enumerate(moving), key=lambda each: order.get(each[1][1].kind, 2)):
        if new.schema and address(old)[1] != new.schema:
            if not wire.run(f"select to_regnamespace({literal(new.schema)})"):
                wire.run(f"CREATE SCHEMA {new.schema}")
            wire.run(f"ALTER {address(old)[0]} SET SCHEMA {new.schema}")
        call(old, f"takeback_passing_{at}", new.short)
    return True
