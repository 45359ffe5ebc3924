"""What we put in a database: three functions, and triggers that do nothing but in a tracked transaction.

They store nothing. They send the rows to the client as notices, each with a number. The last number is kept in a
setting of the transaction, so the server itself tells which of them a rollback to a savepoint has undone.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.effects.sql.postgres.address import IDENTITY
from takeback.effects.sql.postgres.catalogue_query import BEYOND, CATALOGUES, OWN_SCHEMA_COMMENT, USERS_SCHEMA
from takeback.effects.sql.postgres.wire import ROW_SETTINGS, Wire, literal

NOTICE = "takeback-rows"
_LOCK = 0x74616B656261636B
"""Shared by tracked transactions, so that nobody removes the triggers under one."""
_INSTALLING = _LOCK + 1
_VERSION = 1

_ROLE = "(select oid from pg_catalog.pg_roles where rolname = session_user)"
_NEXT = "pg_catalog.set_config('takeback.pieces', (pg_catalog.current_setting('takeback.pieces')::int + 1)::text, true)"
NEXT_PIECE = f"select {_NEXT}"


def _written(*catalogues: str) -> str:
    verbs = ("inserted", "updated", "deleted")
    return " + ".join(f"pg_stat_get_xact_tuples_{verb}('pg_{each}'::regclass)" for each in catalogues for verb in verbs)


_COUNTS = f"({_written(*CATALOGUES)}) || ' ' || ({_written(*BEYOND)})"
_FIRING = "current_setting('session_replication_role') <> 'replica'"
_NOT_OWNED = "not pg_has_role(relowner, 'usage')"
_IN_A_FAMILY = "(c.relispartition or exists (select from pg_inherits where c.oid in (inhrelid, inhparent)))"


def _send(sign: str, rows: str) -> str:
    encoded = f"encode(convert_to({rows}, 'UTF8'), 'base64')"
    return f"raise info using message = concat_ws(' ', '{NOTICE}', {_NEXT}, tg_relid, '{sign}', {encoded});"


def _send_all(sign: str, query: str) -> str:
    send = f"""raise info using message = concat_ws(' ', '{NOTICE}', {_NEXT}, tg_relid, '{sign}',
        encode(convert_to(array_to_json(batch)::text, 'UTF8'), 'base64'));"""
    return f"""
      for one in {query} loop
        batch := batch || one; size := size + octet_length(one);
        if size > 500000 then {send} batch := '{{}}'; size := 0; end if;
      end loop;
      if size > 0 then {send} batch := '{{}}'; size := 0; end if;"""


_CAPTURE = f"""
declare one text; batch text[] := '{{}}'; size bigint := 0;
begin
  if tg_op = 'TRUNCATE' then
    {_send_all("-", "execute format('select row(t.*)::text from only %I.%I t', tg_table_schema, tg_table_name)")}
  elsif tg_level = 'ROW' then
    if tg_op <> 'INSERT' then {_send("-", "json_build_array(old::text)::text")} end if;
    if tg_op <> 'DELETE' then {_send("+", "json_build_array(new::text)::text")} end if;
  else
    if tg_op <> 'INSERT' then {_send_all("-", "select (t.*)::text from takeback_old t")} end if;
    if tg_op <> 'DELETE' then {_send_all("+", "select (t.*)::text from takeback_new t")} end if;
  end if;
  return null;
end"""


@dataclass(frozen=True)
class Triggers:
    """One role's. They are its own, so that no role runs another's code."""

    schema: str
    role: int

    @property
    def prefix(self) -> str:
        return f"takeback_{self.role}_"

    def function(self, name: str) -> str:
        return f"{self.schema}.{self.prefix}{name}{_VERSION}"

    @property
    def newest(self) -> str:
        """It changes when a table is made, or our functions are."""
        table = "select oid from pg_catalog.pg_class where relpersistence <> 't' and relkind = 'r' order by oid desc"
        function = f"select oid from pg_catalog.pg_proc where proname = '{self.prefix}look{_VERSION}'"
        return f"concat(({table} limit 1), ':', ({function} limit 1))"

    def _watched(self, lenient: str) -> str:
        """Statement triggers are quicker, but do not tell a parent's rows from its children's."""
        ours = f"tgrelid = c.oid and tgfoid = '{self.function('capture').replace(chr(39), chr(39) * 2)}'::regproc"
        count = f"(select count(*) from pg_trigger where {ours} and (tgenabled = 'A' or tgenabled = 'O' and {lenient}))"
        by_row = f"exists (select from pg_trigger where {ours} and tgtype & 1 = 1)"
        return f"case {count} when 2 then {_IN_A_FAMILY} and {by_row} when 4 then not {_IN_A_FAMILY} else false end"

    def define(self, wire: Wire) -> None:
        begin = f"""begin
          if current_setting('transaction_read_only')::bool then return 'read only'; end if;
          if coalesce(current_setting('takeback.pieces', true), '') <> '' then return 'begun'; end if;
          perform pg_advisory_xact_lock_shared({_LOCK}),
            set_config('takeback.pieces', '0', true), set_config('takeback.role', '{self.role}', true);
          return {_COUNTS} || ' ' || {self.newest};
        end"""
        look = f"""begin return json_build_object(
          'pieces', current_setting('takeback.pieces', true), 'xid', pg_current_xact_id_if_assigned()::text,
          'counts', {_COUNTS}, 'locked', array(
            select (select json_build_object('oid', c.oid::bigint, 'name', c.oid::regclass::text, 'kind', relkind,
                'watched', relkind = 'r' and {self._watched(_FIRING)},
                'columns', array(select array[quote_ident(attname), format_type(atttypid, atttypmod)] from pg_attribute
                  where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum))
              from pg_class c where c.oid = l.relation and relkind in ('r', 'f', 'S', 'm') and relpersistence <> 't')
            from pg_lock_status() l where pid = pg_backend_pid() and relation >= 16384
              and mode in ('RowExclusiveLock', 'AccessExclusiveLock')));
        end"""
        rows = "".join(f" set {name} = {value}" for name, value in ROW_SETTINGS.items())
        names = " set search_path = pg_catalog, pg_temp"
        for name, returns, settings, body in (
            ("capture", "trigger", rows, _CAPTURE),
            ("begin", "text", "", begin),
            ("look", "json", f"{names} set quote_all_identifiers = off set jit = off", look),
        ):
            wire.run(
                f"create or replace function {self.function(name)}() returns {returns} language plpgsql{settings}"
                f" as {literal(body)}; grant execute on function {self.function(name)} to public"
            )

    def unwatched(self, wire: Wire) -> list[dict[str, Any]]:
        with wire.reading(qualified=True):
            return wire.rows(f"""
              select c.oid::bigint, c.oid::regclass::text as name, relname, {_IN_A_FAMILY} as by_row,
                pg_has_role(relowner, 'usage') as owned,
                has_table_privilege(c.oid, 'trigger') and has_schema_privilege(n.oid, 'usage') as allowed,
                array(select quote_ident(tgname) from pg_trigger
                  where tgrelid = c.oid and starts_with(tgname, '{self.prefix}')) as present
              from pg_class c join pg_namespace n on n.oid = relnamespace
              where relkind = 'r' and {USERS_SCHEMA} and not {self._watched(_NOT_OWNED)} order by 1""")

    def watch(self, wire: Wire, table: dict[str, Any], patience: str) -> bool:
        """False if another session is writing to it, or if the role may not."""
        name, old, new = table["name"], "old table takeback_old", "new table takeback_new"
        events = {"truncate": f"before truncate on {name}"}
        if table["by_row"]:
            events["rows"] = f"after insert or update or delete on {name} for each row"
        else:
            events["insert"] = f"after insert on {name} referencing {new}"
            events["update"] = f"after update on {name} referencing {old} {new}"
            events["delete"] = f"after delete on {name} referencing {old}"
        ours = f"when (pg_catalog.current_setting('takeback.role', true) = '{self.role}')"
        statements = [f"drop trigger if exists {each} on {name}" for each in table["present"]]
        for event, when in events.items():
            trigger = f"trigger {self.prefix}{event}"
            statements.append(
                f"create or replace {trigger} {when} {ours} execute function {self.function('capture')}()"
            )
            statements += [f"alter table {name} enable always {trigger}"] * bool(table["owned"])
        usual = wire.run("show lock_timeout") or "0"
        try:
            with wire.savepoint(first=f"set local lock_timeout = {literal(patience)}"):
                wire.run(f"{'; '.join(statements)}; set local lock_timeout = {literal(usual)}")
        except Exception as error:
            if state_of(error) not in ("55P03", "40P01", "42501", "42P01"):
                raise
            return False
        return True


def state_of(error: Exception) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def install(wire: Wire) -> Triggers:
    """The functions, unless they are there. In a transaction."""
    wire.run(f"select pg_catalog.pg_advisory_xact_lock_shared({_LOCK})")
    if found := _find(wire):
        return found
    wire.run(f"select pg_catalog.pg_advisory_xact_lock({_INSTALLING})")
    if found := _find(wire):
        return found
    if wire.run(
        "select 1 where to_regnamespace('takeback') is null and has_database_privilege(current_database(), 'create')"
    ):
        wire.run(
            f"create schema takeback; comment on schema takeback is {literal(OWN_SCHEMA_COMMENT)};"
            "grant usage on schema takeback to public"
        )
    place = wire.rows(f"""
      select quote_ident(nspname) as schema, {_ROLE}::bigint as role from pg_catalog.pg_namespace n
      where {USERS_SCHEMA} and has_schema_privilege(n.oid, 'create') and has_schema_privilege(n.oid, 'usage')
      order by nspname <> 'takeback', n.oid limit 1""")
    if not place:
        database = wire.run(f"select {IDENTITY}") or ""
        raise TakebackError(
            "not_permitted",
            f"To track {database.partition('/')[2]}, this role needs CREATE on that database or on one of its schemas.",
        )
    triggers = Triggers(**place[0])
    triggers.define(wire)
    return triggers


def _find(wire: Wire) -> Triggers | None:
    found = wire.rows(f"""
      select pronamespace::regnamespace::text as schema, {_ROLE}::bigint as role from pg_catalog.pg_proc
      where proname = ('takeback_' || {_ROLE} || '_look{_VERSION}')::name and pg_has_role(session_user, proowner,
        'member')""")
    return Triggers(**found[0]) if found else None


def remove(wire: Wire, patience: str) -> None:
    """Safe at any time: it yields to a tracked transaction, and the next one puts them back."""
    if (triggers := _find(wire)) is None:
        return
    functions = ", ".join(triggers.function(name) for name in ("capture", "begin", "look"))
    wire.run(f"begin; set local lock_timeout = {literal(patience)}; select pg_advisory_xact_lock({_LOCK})")
    wire.run(f"drop function if exists {functions} cascade")
    if wire.run("select obj_description(to_regnamespace('takeback'), 'pg_namespace')") == OWN_SCHEMA_COMMENT:
        with suppress(psycopg.Error), wire.savepoint():  # Another role's may still be in it.
            wire.run("drop schema takeback")
    wire.run("commit")
