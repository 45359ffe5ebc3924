"""A tracked database's snapshots. Only the pages that have changed are read again."""

from base64 import b64decode
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, size_text
from takeback.effects.ledger import Ledger
from takeback.effects.sql.postgres import wording
from takeback.effects.sql.postgres.address import IDENTITY, connect, connect_beside, exists, message_of, name_of
from takeback.effects.sql.postgres.catalogue import Catalogue, Found
from takeback.effects.sql.postgres.catalogue_query import USERS_SCHEMA
from takeback.effects.sql.postgres.compare import Comparison
from takeback.effects.sql.postgres.effect import STARTED, PostgresChange, Stored
from takeback.effects.sql.postgres.model import Rows, TableChange
from takeback.effects.sql.postgres.rows import Shelf, select_rows, spans
from takeback.effects.sql.postgres.wire import SET_SETTINGS, Wire

Snapshot = dict[str, Any]

_MOMENT = f"""select json_build_object('identity', {IDENTITY}, 'moment', {STARTED} || ' ' || pg_current_snapshot(),
  'oid', oid::bigint,
  'create', format('CREATE DATABASE %I OWNER %s TEMPLATE template0 ENCODING %L LC_COLLATE %L LC_CTYPE %L',
    datname, datdba::regrole, pg_encoding_to_char(encoding), datcollate, datctype))
  from pg_database where datname = current_database()"""
"""The moment stays the same for as long as no transaction of the server ends that wrote anything."""
_TABLES = f"""select format('%I.%I', nspname, relname) as name, pg_table_size(c.oid) as size
  from pg_class c join pg_namespace n on n.oid = relnamespace where relkind = 'r' and {USERS_SCHEMA}
  and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')"""
_VERSIONS = "pg_relation_filenode(min(tableoid)), count(*), sum(hashtidextended(t.ctid, t.xmin::text::bigint))"


def snapshot(ledger: Ledger, url: str, previous: Snapshot | None) -> Snapshot:
    try:
        with connect(url) as wire:
            now = wire.json(_MOMENT)
            if previous and now.items() <= previous.items():
                return previous
            with Shelf(ledger.home) as shelf:
                for _ in range(3):
                    if taken := _take(wire, shelf, _tables(ledger, wire, url), previous):
                        shelf.commit()
                        return taken
                    wire.run("rollback")
    except TakebackError as error:
        if error.code != "unreachable" or previous is None or exists(url):
            raise
        return _dropped(ledger, url, previous)
    except psycopg.Error as error:
        raise TakebackError("unreadable", clean(f"{name_of(url)} cannot be read: {message_of(error)}")) from None
    raise TakebackError("busy", clean(f"{name_of(url)} cannot be read while its tables keep changing."))


def _dropped(ledger: Ledger, url: str, previous: Snapshot) -> Snapshot:
    """It counts as a new, empty database, which a revert makes first."""
    with connect_beside(url) as wire, Shelf(ledger.home) as shelf:
        wire.run("begin")
        listed = [each for each in Catalogue.read(wire).listed if each[2] in ("public", "schema public")]
        contents: dict[str, Any] = {"positions": {}, "types": [], "tables": {}}
        empty = {"schema": shelf.blobs.put_json(listed), "contents": shelf.blobs.put_json(contents)}
        shelf.commit()
    return {**previous, **empty, "oid": None}


def _tables(ledger: Ledger, wire: Wire, url: str) -> set[str]:
    assert ledger.run
    tables, limit = (
        wire.json(f"set local lock_timeout = '10s'; select json_agg(q) from ({_TABLES}) q") or [],
        ledger.run.spec.settings.max_database_size,
    )
    if (size := sum(each["size"] or 0 for each in tables)) > limit:
        reason = f"{name_of(url)} holds {size_text(size)}, and max_database_size is {size_text(limit)}."
        raise TakebackError("too_large", clean(reason))
    return {each["name"] for each in tables}


def _take(wire: Wire, shelf: Shelf, tables: set[str], previous: Snapshot | None) -> Snapshot | None:
    """None if a table came or went meanwhile."""
    # The locks come before the moment: a table that was rewritten after it would look empty.
    locks = "set local lock_timeout = '10s';"
    locks += "".join(f"lock table only {each} in access share mode;" for each in sorted(tables))
    try:
        wire.run(f"begin isolation level repeatable read, read only; {SET_SETTINGS} {locks}")
    except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
        return None
    now: Snapshot = wire.json(_MOMENT)
    catalogue = Catalogue.read(wire)
    if {each.thing.name for each in catalogue.tables} != tables:
        return None
    known = shelf.blobs.get_json(previous["contents"]) if previous and _same_oids(previous, now) else {}
    # A row's text also depends on its types, such as on an enum's labels.
    types = sorted(each.thing.create for each in catalogue.of_kind("type", "domain"))
    contents: dict[str, Any] = {"positions": catalogue.positions(wire), "types": types, "tables": {}}
    for table in catalogue.tables:
        name = table.thing.name
        shape = [[each.id, each.facts["type"], each.expression] for each in catalogue.columns(name)]
        was = known["tables"].get(name, {}) if known and known["types"] == types else {}
        chunks = {each[0]: each for each in was["chunks"]} if was and was["shape"] == shape else {}
        contents["tables"][name] = {
            "shape": shape,
            "chunks": [_chunk(wire, shelf, name, each, chunks) for each in spans(wire, name)],
        }
    wire.run("commit")
    schema = shelf.blobs.put_json(sorted(catalogue.listed, key=lambda each: each[0]))
    return {**now, "schema": schema, "contents": shelf.blobs.put_json(contents)}


def _chunk(wire: Wire, shelf: Shelf, table: str, span: str, known: dict[str, list[Any]]) -> list[Any]:
    """What tells its rows' versions, their count and size, and their blob."""
    versions = f"{span} {wire.run(f'select concat_ws(chr(32), {_VERSIONS}) from only {table} t where {span}')}"
    if versions in known:
        return known[versions]
    rows = b64decode(wire.run(select_rows(table, span)) or "")
    return [versions, rows.count(0), len(rows), shelf.blobs.put(rows, verify=True).hex()]


def _same_oids(one: Snapshot, other: Snapshot) -> bool:
    return all(one[each] == other[each] for each in ("identity", "oid"))


def changes(ledger: Ledger, url: str, before: Snapshot, after: Snapshot) -> PostgresChange | None:
    if all(before[each] == after[each] for each in ("schema", "contents", "oid")):
        return None
    with Shelf(ledger.home) as shelf:
        old_schema, new_schema = (Catalogue(shelf.blobs.get_json(each["schema"])) for each in (before, after))
        was, now = (shelf.blobs.get_json(each["contents"]) for each in (before, after))
        comparison = Comparison(old_schema, new_schema, _same_oids(before, after))
        tables = []
        for old, new in comparison.tables:
            old_rows, new_rows = _rows(was, old), _rows(now, new)
            if not (old and new) or comparison.added(old, new) != [] or comparison.uses_changed_type(old):
                tables.append(comparison.whole(old, new, old_rows, new_rows))
                continue
            gone, came = shelf.difference(old_rows, new_rows)
            if gone.count or came.count:
                tables.append(TableChange(old_schema.side(old.thing.name, gone), new_schema.side(new.thing.name, came)))
        positions = ({name: (at[0], at[1]) for name, at in each["positions"].items()} for each in (was, now))
        step = comparison.step(tables, next(positions), next(positions))
        dropped = after["oid"] is None and before["oid"] is not None
        if not (step or dropped):
            return None
        return PostgresChange(
            database=name_of(url),
            url=ledger.vault.conceal(url),
            what="dropped the database" if dropped else wording.summary([step]),
            recreate=before["create"] if dropped else None,
            change=Stored.of(shelf, [step]),
            why_irreversible=comparison.irreversible(),
        )


def _rows(contents: dict[str, Any], table: Found | None) -> Rows:
    chunks = contents["tables"].get(table.thing.name, {}).get("chunks", ()) if table else ()
    return Rows(
        sum(each[1] for each in chunks), sum(each[2] for each in chunks), chunks=tuple(each[3] for each in chunks)
    )
