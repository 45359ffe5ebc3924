"""Giving objects their other names, so that whatever depends on them follows."""

from takeback.effects.sql.postgres.model import Definition
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.effects.sql.postgres.schema import PostgresSchema, SchemaObject

_WITHIN_A_TABLE = {"column": "COLUMN"} | dict.fromkeys(("constraint", "foreign key", "not null of"), "CONSTRAINT")


def rename(db: QueryRunner, live: PostgresSchema, pairs: list[tuple[SchemaObject, Definition | None]]) -> bool:
    """Rename objects, by way of temporary names so that two can swap. One that is to be dropped only makes way."""
    pairs = [(old, new) for old, new in pairs if old.definition.short and (new is None or new.short)]
    moving = [
        (old, new)
        for old, new in pairs
        if new and (old.definition.schema, old.definition.short) != (new.schema, new.short)
    ]
    if not moving:
        return False
    wanted = {new.short for _, new in moving}
    in_the_way = [old for old, new in pairs if new is None and old.definition.short in wanted]

    def address(found: SchemaObject) -> tuple[str, str]:
        catalog, oid, *_ = found.id.split(":")
        name, schema = db.json(
            f"select json_build_array(identity, schema) from pg_identify_object({catalog}, {oid}, 0)"
        )
        return f"{'sequence' if found.definition.kind == 'identity' else found.definition.kind} {name}", schema

    def call(found: SchemaObject, was: str | None, name: str | None) -> None:
        if word := _WITHIN_A_TABLE.get(found.definition.kind):
            table, _ = address(live.by_key["table", str(found.definition.table)])
            db.run(f"ALTER {table} RENAME {word} {was} TO {name}")
        else:
            db.run(f"ALTER {address(found)[0]} RENAME TO {name}")

    renamed = [old for old, _ in moving] + in_the_way
    for at, old in enumerate(renamed):
        call(old, old.definition.short, f"takeback_passing_{at}")
    # Schemas come first, and then tables, which take their indexes and sequences along.
    order = {"schema": 0, "table": 1, "materialized view": 1}
    for at, (old, new) in sorted(enumerate(moving), key=lambda each: order.get(each[1][1].kind, 2)):
        if new.schema and address(old)[1] != new.schema:
            if not db.run(f"select to_regnamespace({literal(new.schema)})"):
                db.run(f"CREATE SCHEMA {new.schema}")
            db.run(f"ALTER {address(old)[0]} SET SCHEMA {new.schema}")
        call(old, f"takeback_passing_{at}", new.short)
    return True
