"""A snapshot as SQL that `psql` loads into an empty database of any name. It needs no server."""

import re
from collections.abc import Iterator
from typing import Any

from takeback.contract.text import some
from takeback.effects.sql.postgres import copy_format
from takeback.effects.sql.postgres.connection import statements
from takeback.effects.sql.postgres.dump.entries import OF_THE_DATABASE, PRIVILEGES, ROWS, Dump, DumpEntry
from takeback.effects.sql.postgres.dump.printed_sql import QUOTED, as_written
from takeback.effects.sql.postgres.query_runner import ROW_SETTINGS, literal
from takeback.effects.sql.postgres.restore.database import AFTER_ROWS, BEFORE_ROWS
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.schema import PostgresSchema
from takeback.effects.sql.postgres.snapshots import Snapshot, rows_of

# After a COPY that failed, psql would take the rows for commands. So it always stops at an error.
_START = rf"""\set ON_ERROR_STOP on
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SET search_path = '';
SET statement_timeout = 0;
SET check_function_bodies = off;
SET client_min_messages = warning;
SET xmloption = content;
SET array_nulls = on;
{" ".join(f"SET {name} = {value};" for name, value in ROW_SETTINGS.items())}

-- A role or a tablespace that this server lacks, or a right that you lack, costs a warning and no data.
CREATE PROCEDURE pg_temp.try(statement text) LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE statement;
EXCEPTION WHEN undefined_object OR insufficient_privilege OR invalid_parameter_value THEN
  RAISE WARNING 'left out: %', SQLERRM;
END $$;
"""
_IN_ANY_ORDER = """
-- What fails is tried again for as long as anything succeeds, which finds an order.
CREATE TEMP TABLE waiting (place serial, statement text);
CREATE PROCEDURE pg_temp.run_waiting(is_last boolean) LANGUAGE plpgsql AS $$
DECLARE one record; failures text[]; goes_on boolean := true;
BEGIN
  WHILE goes_on LOOP
    goes_on := false; failures := '{}';
    FOR one IN SELECT * FROM pg_temp.waiting ORDER BY place LOOP
      BEGIN
        EXECUTE one.statement;
        DELETE FROM pg_temp.waiting WHERE place = one.place;
        goes_on := true;
      EXCEPTION WHEN OTHERS THEN failures := failures || SQLERRM;
      END;
    END LOOP;
  END LOOP;
  IF is_last AND failures <> '{}' THEN RAISE WARNING 'left out: %', array_to_string(failures, '; '); END IF;
END $$;
"""
_FOR_PSQL = re.compile(r"""\\|(?<!:):["'A-Z{]""")
"""What psql might take for a command, or for one of its variables."""
_DATABASE = re.compile(rf'((?:{QUOTED}|[^\'"])*?\b(?:ALTER|ON|IN) DATABASE )(?:(?:"[^"]*")+|\w+)(.*)', re.DOTALL)
_MAY_NEED_A_ROLE = ("POLICY", "USER MAPPING", "COMMENT", "SECURITY LABEL", "PUBLICATION", "SUBSCRIPTION")


class Script:
    def __init__(self, store: PostgresRowStore, snapshot: Snapshot) -> None:
        self._store, self._snapshot = store, snapshot
        self._schema = PostgresSchema(store.blobs.get_json(snapshot["schema"]))
        self._contents: dict[str, Any] = store.blobs.get_json(snapshot["contents"])
        self._dump = Dump.load(store, snapshot["dump"]) if snapshot.get("dump") else Dump(0, False, [])

    @property
    def lacking(self) -> str | None:
        """What the snapshot does not have."""
        unread = [f"the rows of {name}" for name in self._contents.get("unread", ())]
        unread += [each.name for each in self._dump.listed if each.digest == "unreadable"]
        others = [] if self._dump.complete else [str(each.definition) for each in self._schema.of_kind("other")]
        return some(unread + others, 5) or None

    def chunks(self) -> Iterator[bytes]:
        for part in self._parts():
            yield f"{part}\n".encode() if isinstance(part, str) else part

    def _parts(self) -> Iterator[str | bytes]:
        entries = self._dump.entries.values()
        locale = next((each.create for each in entries if each.kind == "DATABASE"), None)
        locale = locale or self._snapshot.get("create", "").partition(" TEMPLATE template0 ")[2]
        yield f"-- It was made as by: CREATE DATABASE … TEMPLATE template0 {' '.join(locale.split())}"
        yield _START
        if not self._dump.complete:
            yield _IN_ANY_ORDER
            yield from self._definitions(BEFORE_ROWS)
        yield from self._entries([each for each in entries if each.stage <= ROWS])
        yield from self._rows()
        if not self._dump.complete:
            yield from self._definitions(AFTER_ROWS)
        yield from self._entries([each for each in entries if each.stage > ROWS])

    def _entries(self, entries: list[DumpEntry]) -> Iterator[str | bytes]:
        settings = None
        for entry in entries:
            if entry.kind in OF_THE_DATABASE:
                yield from _of_this_database(entry.create + entry.give) if entry.kind != "DATABASE" else ()
                continue
            if entry.settings != settings and entry.kind in ("TABLE", "MATERIALIZED VIEW", "INDEX", "CONSTRAINT"):
                settings = entry.settings
                yield from (_tried(each.replace("SET LOCAL", "SET", 1)) for each in _each(settings))
            if entry.kind == "LARGE OBJECT":
                yield from self._large_object(entry)
            elif entry.kind == "EXTENSION":  # A newer server may not have its version.
                yield from (_tried(entry.create), _guarded(f"{entry.create.rpartition(' VERSION ')[0]};"))
            elif entry.kind == "EXTENSION DATA":
                *emptying, copy = _each(entry.create)
                yield from (*map(_guarded, emptying), copy)
                yield from self._blobs(entry)
                yield "\\."
            elif entry.stage == PRIVILEGES or entry.kind in _MAY_NEED_A_ROLE:
                # A grant by another role goes with the statements that change to that role and back.
                whole = [entry.create] if "SESSION AUTHORIZATION" in entry.create else _each(entry.create)
                yield from map(_tried, whole)
            else:
                yield _guarded(entry.create if entry.kind in ("FUNCTION", "PROCEDURE") else as_written(entry.create))
            if entry.give:
                yield _tried(entry.give)

    def _large_object(self, entry: DumpEntry) -> Iterator[str]:
        yield from map(_tried, _each(entry.create))
        oid = int(entry.subject.rpartition(" ")[2])
        at = 0
        for chunk in self._blobs(entry):
            yield _block(f"PERFORM lo_put({oid}, {at}, decode('{chunk.hex()}', 'hex'))")
            at += len(chunk)

    def _blobs(self, entry: DumpEntry) -> Iterator[bytes]:
        return (self._store.blobs.get(bytes.fromhex(each)) for each in entry.data)

    def _definitions(self, kinds: tuple[str, ...]) -> Iterator[str]:
        """Yield the schema's statements for a snapshot that `pg_dump` had no part in.

        They are not known in any order.
        """
        schema = self._schema
        for kind in kinds:
            for definition in (each.definition for each in schema.of_kind(kind) if kind != "column"):
                create = definition.create if kind in ("routine", "comment on") else as_written(definition.create)
                if kind == "table":
                    create = ";\n".join([create, *(each.definition.create for each in schema.columns(definition.name))])
                elif definition.key == ("schema", "public"):
                    continue
                for each in _each(create) if kind == "privileges of" else [create]:
                    yield f"INSERT INTO pg_temp.waiting (statement) VALUES ({_dollar_quoted(each)});"
        yield f"CALL pg_temp.run_waiting({kinds == AFTER_ROWS});"
        for table in schema.tables if kinds == BEFORE_ROWS else ():
            # Its definition may need what only pg_dump can make, such as a range type. Its rows are loaded anyway.
            name = table.definition.name
            as_text = f"CREATE TABLE {name} ({', '.join(f'{each} text' for each in schema.image(name).names)})"
            yield _block(f"IF to_regclass({literal(name)}) IS NULL THEN {as_text}; END IF")

    def _rows(self) -> Iterator[str | bytes]:
        for name in sorted(each.definition.name for each in self._schema.tables):
            image = self._schema.image(name, rows_of(self._contents, name))
            generated = self._schema.generated(name)
            if image.rows.count:
                yield f"\n{copy_format.statement(image, generated)};"
                yield from copy_format.as_csv(self._store, image, generated)
                yield "\\.\n"
        for name, (value, is_called) in self._contents["positions"].items():
            yield _block(f"PERFORM setval(to_regclass({literal(name)}), {value}, {is_called})")


def _each(text: str) -> list[str]:
    return [each.text.strip() for each in statements.split(text) if each.text.strip()]


def _of_this_database(text: str) -> Iterator[str]:
    """Turn statements about the original database into ones about the current one.

    The original may be on the same server, and must not be touched.
    """
    for statement in _each(text):
        if found := _DATABASE.fullmatch(statement):
            start, rest = map(_dollar_quoted, found.groups())
            yield f"CALL pg_temp.try({start} || quote_ident(current_database()) || {rest});"


def _tried(statement: str) -> str:
    return f"CALL pg_temp.try({_dollar_quoted(statement)});"


def _guarded(text: str) -> str:
    """Hide a statement from psql's own parser, in dollar quotes, if it might take part of it for a command."""
    return _block(f"EXECUTE {_dollar_quoted(text)}") if _FOR_PSQL.search(text) else text.strip()


def _block(statement: str) -> str:
    return f"DO {_dollar_quoted(f'BEGIN {statement}; END')};"


def _dollar_quoted(text: str) -> str:
    tag = "$"
    while f"{tag}$" in f"{text}$":
        tag += "_"
    return f"{tag}${text}{tag}$"
