"""Reading a database's dump, as the caller's transaction sees it."""

import psycopg

from takeback.contract.errors import TakebackError
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.dump import extra_entries, schema_entries
from takeback.effects.sql.postgres.dump.entries import NOT_OF_THE_SCHEMA, Dump
from takeback.effects.sql.postgres.query_runner import OwnRunner
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.schema import PostgresSchema

_CATALOGS = """select string_agg(format('select sum(hashtidextended(ctid, xmin::text::bigint)) from %s',
  oid::regclass), ' union all ' order by oid)
  from pg_class where relnamespace = 'pg_catalog'::regnamespace and relkind = 'r'
  and (not relisshared or relname = 'pg_subscription')
  and relname !~ '^pg_(largeobject|statistic$|statistic_ext_data)'
  and has_table_privilege(oid, 'select')"""
_BY_VIEWS = """array(select m::text from pg_user_mappings m order by umid)::text, array(select row(subname, subowner,
  subenabled, subbinary, substream, subslotname, subsynccommit, subpublications)
  from pg_subscription order by 1)::text"""


def read(
    db: OwnRunner, store: PostgresRowStore, schema: PostgresSchema, known: Dump | None, same_schema: bool = False
) -> Dump:
    """Read the database's dump. With `same_schema`, `pg_dump` need not run again."""
    server = db.connection.info.server_version // 10000
    rest = extra_entries.read(db, store, known)
    if known and known.complete and same_schema:
        return Dump(server, True, [*(each for each in known.listed if each.kind not in NOT_OF_THE_SCHEMA), *rest])
    try:
        return Dump(server, True, [*schema_entries.read(db, schema), *rest])
    except (TakebackError, psycopg.errors.InsufficientPrivilege) as error:
        return Dump(server, False, rest, error.reason if isinstance(error, TakebackError) else message_of(error))


def schema_version(db: OwnRunner) -> str:
    """A digest that changes with every write to the database's catalogs."""
    with db.reading(qualified=True):
        return str(db.run(f"select md5(concat(array({db.run(_CATALOGS)})::text, {_BY_VIEWS}))"))
