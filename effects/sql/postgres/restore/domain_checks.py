"""Dropping domains' NOT VALID checks while rows are put back, since rows older than a check may break it."""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.effects.sql.postgres.query_runner import QueryRunner

_NOT_VALID = """select json_agg(json_build_array(format('ALTER DOMAIN %s DROP CONSTRAINT %I;', name, conname),
    format('ALTER DOMAIN %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON DOMAIN %1$s IS %4$L;',
      name, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint'))))
  from pg_catalog.pg_constraint k join pg_catalog.pg_type t on t.oid = contypid, cast(t.oid as regtype) name
  where contypid > 0 and not convalidated and pg_has_role(typowner, 'usage')
    and has_schema_privilege(typnamespace, 'usage')"""


@contextmanager
def set_aside(db: QueryRunner) -> Iterator[None]:
    """Drop those checks, and add them again afterwards. It runs in a transaction, which a failure must roll back."""
    checks = db.json(_NOT_VALID) or []
    for drop, _ in checks:
        db.run(drop)
    yield
    for _, create in checks:
        db.run(create)
