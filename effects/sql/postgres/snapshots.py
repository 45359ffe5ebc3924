"""Taking a tracked database's snapshots. Only the pages that have changed are read again."""

from base64 import b64decode
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, size_text
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.postgres.address import (
    IDENTITY,
    STARTED,
    connect,
    connect_beside,
    exists,
    message_of,
    name_of,
)
from takeback.effects.sql.postgres.dump import reader, schema_entries
from takeback.effects.sql.postgres.dump.entries import Dump
from takeback.effects.sql.postgres.model import PostgresRows
from takeback.effects.sql.postgres.query_runner import SET_SETTINGS, OwnRunner, QueryRunner
from takeback.effects.sql.postgres.restore import materialized_views
from takeback.effects.sql.postgres.rows import PostgresRowStore, select_rows, spans
from takeback.effects.sql.postgres.schema import PostgresSchema
from takeback.effects.sql.postgres.schema_query import USERS_SCHEMA

Snapshot = dict[str, Any]
"""`schema`, `contents` and `dump` are blobs. Release 0.3 stored no `dump`. With no `oid`, the database is not there."""

_MOMENT = f"""select json_build_object('identity', {IDENTITY}, 'moment', {STARTED} || ' ' || pg_current_snapshot(),
  'oid', oid::bigint) from pg_database where datname = current_database()"""
"""The moment stays the same for as long as no transaction of the server ends that wrote anything."""
TABLES = f"""select format('%I.%I', nspname, relname) as name, pg_table_size(c.oid) as size,
    has_table_privilege(c.oid, 'select') and has_schema_privilege(n.oid, 'usage') and not row_security_active(c.oid)
      as readable,
    json_build_array(relfilenode, pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid)
      + pg_stat_get_tuples_deleted(c.oid)) as writes
  from pg_class c join pg_namespace n on n.oid = relnamespace where relkind = 'r' and {USERS_SCHEMA}
  and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')"""
_VERSIONS = "pg_relation_filenode(min(tableoid)), count(*), sum(hashtidextended(t.ctid, t.xmin::text::bigint))"
_TIMEOUT = "set local lock_timeout = '10s';"


def snapshot(recorder: EffectRecorder, url: str, previous: Snapshot | None) -> Snapshot:
    assert recorder.run
    try:
        with connect(url) as db:
            now = db.json(_MOMENT)
            if previous and "dump" in previous and now.items() <= previous.items():
                return previous
            with PostgresRowStore(recorder.home) as store:
                return take(db, store, url, previous, recorder.run.spec.settings.max_database_size)
    except TakebackError as error:
        if error.code != "unreachable" or previous is None or exists(url):
            raise
        return _dropped(recorder, url, previous)
    except psycopg.Error as error:
        raise TakebackError("unreadable", clean(f"{name_of(url)} cannot be read: {message_of(error)}")) from None


def take(
    db: OwnRunner, store: PostgresRowStore, url: str, previous: Snapshot | None = None, limit: int | None = None
) -> Snapshot:
    for _ in range(3):
        tables = db.json(f"{_TIMEOUT} select json_agg(q) from ({TABLES}) q") or []
        size = sum(each["size"] or 0 for each in tables if each["readable"])
        size += int(db.run("select pg_relation_size('pg_catalog.pg_largeobject')") or 0)
        if limit is not None and size > limit:
            reason = f"{name_of(url)} holds {size_text(size)}, and max_database_size is {size_text(limit)}."
            raise TakebackError("too_large", clean(reason))
        if taken := _take(db, store, {each["name"]: each for each in tables}, previous):
            store.commit()
            return taken
        db.run("rollback")
    raise TakebackError("busy", clean(f"{name_of(url)} cannot be read while its tables keep changing."))


def rows_of(contents: dict[str, Any], table: str) -> PostgresRows:
    """A table's rows in a snapshot. Of a table that is `unread`, these are the last that could be read."""
    chunks = contents["tables"].get(table, {}).get("chunks", ())
    return PostgresRows(
        sum(each[1] for each in chunks), sum(each[2] for each in chunks), chunks=tuple(each[3] for each in chunks)
    )


def same_oids(one: Snapshot, other: Snapshot) -> bool:
    return all(one[each] == other[each] for each in ("identity", "oid"))


def _dropped(recorder: EffectRecorder, url: str, previous: Snapshot) -> Snapshot:
    """The snapshot of a database that has been dropped.

    It counts as a new, empty database, which a revert makes first.
    """
    with connect_beside(url) as db, PostgresRowStore(recorder.home) as store:
        db.run("begin read only")
        listed = [each for each in PostgresSchema.read(db).listed if each[2] in ("public", "schema public")]
        contents: dict[str, Any] = {"positions": {}, "types": [], "tables": {}}
        dump = Dump(
            db.connection.info.server_version // 10000, True, schema_entries.public_schema(PostgresSchema(listed))
        )
        empty = {"schema": store.blobs.put_json(listed), "contents": store.blobs.put_json(contents)}
        empty["dump"] = dump.save(store)
        store.commit()
    return {**previous, **empty, "oid": None}


def _take(db: OwnRunner, store: PostgresRowStore, tables: dict[str, Any], previous: Snapshot | None) -> Snapshot | None:
    """Try once to take a snapshot. Returns None if a table came or went meanwhile."""
    unread = {name: each["writes"] for name, each in tables.items() if not each["readable"]}
    # The locks come before the moment: a table that was rewritten after it would look empty.
    locks = "".join(f"lock table only {each} in access share mode;" for each in sorted(tables) if each not in unread)
    try:
        db.run(f"begin isolation level repeatable read, read only; {SET_SETTINGS} {_TIMEOUT} {locks}")
    except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
        return None
    now: Snapshot = db.json(_MOMENT)
    schema = PostgresSchema.read(db)
    if {each.definition.name for each in schema.tables} != set(tables):
        return None
    previous = previous if previous and same_oids(previous, now) else {}
    known = store.blobs.get_json(previous["contents"]) if previous else {}
    # A row's text also depends on its types, such as on an enum's labels.
    types = sorted(each.definition.create for each in schema.of_kind("type", "domain"))
    contents: dict[str, Any] = {"positions": schema.positions(db), "types": types, "tables": {}, "unread": unread}
    for table in schema.tables:
        name = table.definition.name
        shape = [[each.id, each.facts["type"], each.expression] for each in schema.columns(name)]
        was = known["tables"].get(name, {}) if known and known["types"] == types else {}
        chunks = {each[0]: each for each in was["chunks"]} if was and was["shape"] == shape else {}
        read = chunks.values() if name in unread else (_chunk(db, store, name, s, chunks) for s in spans(db, name))
        contents["tables"][name] = {"shape": shape, "chunks": list(read)}
    contents["views"] = materialized_views.versions(db)
    now["schema"] = store.blobs.put_json(sorted(schema.listed, key=lambda each: each[0]))
    now["schemaVersion"] = reader.schema_version(db)
    same_schema = all(now[each] == previous.get(each) for each in ("schema", "schemaVersion"))
    last = Dump.load(store, previous["dump"]) if "dump" in previous else None
    dump = reader.read(db, store, schema, last, same_schema)
    db.run("commit")
    return {**now, "contents": store.blobs.put_json(contents), "dump": dump.save(store)}


def _chunk(db: QueryRunner, store: PostgresRowStore, table: str, span: str, known: dict[str, list[Any]]) -> list[Any]:
    """Store a span of a table, unless it is known.

    Returns what tells its rows' versions, their count and size, and their blob.
    """
    versions = f"{span} {db.run(f'select concat_ws(chr(32), {_VERSIONS}) from only {table} t where {span}')}"
    if versions in known:
        return known[versions]
    rows = b64decode(db.run(select_rows(table, span)) or "")
    return [versions, rows.count(0), len(rows), store.blobs.put(rows, verify=True).hex()]
