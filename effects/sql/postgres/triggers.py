"""The four functions that we put in a database, and the triggers, which act only in a tracked transaction.

They store nothing. They send the rows to the client as notices, each with a number. The last number is kept in a
setting of the transaction, so the server itself tells which of them a rollback to a savepoint has undone.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.effects.sql.postgres.query_runner import ROW_SETTINGS, QueryRunner, array, literal
from takeback.effects.sql.postgres.schema_query import OTHER_CATALOGS, OWN_SCHEMA_COMMENT, SCHEMA_CATALOGS, USERS_SCHEMA
from takeback.store.system.polling import wait_until

NOTICE = "takeback-rows"
INSTALLED_SCHEMA = "takeback_capture"
"""Of the functions that a team has installed by a migration."""
_LOCK = 0x74616B656261636B
"""Shared by tracked transactions, so that nobody removes the triggers under one."""
_INSTALLING = _LOCK + 1
_FUNCTIONS = ("capture", "begin", "look", "stamp")
_VERSION = 2
"""Of the functions. The triggers of an earlier release are used as they are."""
_EVENTS = ("insert", "update", "delete", "truncate")

_ROLE = "(select oid from pg_catalog.pg_roles where rolname = session_user)"
_NEXT = "pg_catalog.set_config('takeback.pieces', (pg_catalog.current_setting('takeback.pieces')::int + 1)::text, true)"
"""The number of the next captured item. Installed triggers know this setting by its older name."""
_XID = "pg_current_xact_id_if_assigned()"
NEXT_ITEM = f"select {_NEXT}"
_VERBS = ("inserted", "updated", "deleted")


def _written(table: str) -> str:
    return " + ".join(f"pg_stat_get_xact_tuples_{verb}({table})" for verb in _VERBS)


def _counting(counter: str, catalogs: Iterable[str]) -> str:
    """PL/pgSQL that counts the writes to these catalogs.

    It is a loop, because the server would prepare one long sum anew in each transaction.
    """
    oids = ",".join(f"pg_catalog.pg_{each}" for each in catalogs)
    return f"foreach one in array '{{{oids}}}'::regclass[] loop {counter} := {counter} + {_written('one')}; end loop;"


_COUNTERS = "one regclass; within bigint := 0; beyond bigint := 0;"
_COUNTING = f"{_counting('within', SCHEMA_CATALOGS)} {_counting('beyond', OTHER_CATALOGS)}"
_COUNTS = "within::text || ' ' || beyond::text"
_MAY_BE_WRITTEN = f"{_written('c.oid')} > 0 or relam <> 2 or not current_setting('track_counts')::bool"
"""A lock alone is no write: EXPLAIN takes it too. Only the rows of heap tables are sure to be counted."""
_FIRING = "current_setting('session_replication_role') <> 'replica'"
_NOT_OWNED = "not pg_has_role(relowner, 'usage')"
IN_A_HIERARCHY = "(c.relispartition or exists (select from pg_inherits where c.oid in (inhrelid, inhparent)))"
_MAY_READ = "has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), {}, 'select')"
"""Of the session's role, also within a function that runs as another."""


def _item(sign: str, rows: str) -> str:
    encoded = f"encode(convert_to({rows}, 'UTF8'), 'base64')"
    return f"concat_ws(' ', '{NOTICE}', {_NEXT}, tg_relid, '{sign}', {encoded}, {_XID})"


def _send(sign: str, rows: str) -> str:
    return f"raise info using message = {_item(sign, rows)};"


def _send_all(sign: str, query: str) -> str:
    send = _send(sign, "array_to_json(batch)::text")
    return f"""
      for one in {query} loop
        batch := batch || one; size := size + octet_length(one);
        if size > 500000 then {send} batch := '{{}}'; size := 0; end if;
      end loop;
      if size > 0 then {send} batch := '{{}}'; size := 0; end if;"""


_ONE_ROW = f"""
      batch := array(select left((t.*)::text, 50000) from takeback_old t
        union all select left((t.*)::text, 50000) from takeback_new t limit 3);
      if cardinality(batch) = 2 and octet_length(batch[1]) + octet_length(batch[2]) < 50000 then
        raise info using message = concat({_item("-", "array_to_json(array[batch[1]])::text")},
          ';', {_item("+", "array_to_json(array[batch[2]])::text")});
        return null;
      end if;
      batch := '{{}}';"""
"""The commonest write takes one query and one notice, where the loops would take two cursors and two notices."""
_CAPTURE = f"""
  if tg_op = 'TRUNCATE' then
    {_send_all("-", "execute 'select row(t.*)::text from only ' || tg_relid::regclass::text || ' t'")}
  elsif tg_level = 'ROW' then
    if tg_op <> 'INSERT' then {_send("-", "json_build_array(old::text)::text")} end if;
    if tg_op <> 'DELETE' then {_send("+", "json_build_array(new::text)::text")} end if;
  else
    if tg_op = 'UPDATE' then {_ONE_ROW} end if;
    if tg_op <> 'INSERT' then {_send_all("-", "select (t.*)::text from takeback_old t")} end if;
    if tg_op <> 'DELETE' then {_send_all("+", "select (t.*)::text from takeback_new t")} end if;
  end if;"""
_STILL_THERE = "(current_setting('transaction_isolation') = 'read committed' or pg_get_triggerdef(t.oid) is not null)"
"""Under REPEATABLE READ, the catalog may still show a trigger that is gone."""
_OF_TABLES = ("class where relname = any($2)", f"trigger t where tgrelid = any($1) and {_STILL_THERE}")
_OF_CALLS = ("proc where proname = any($3)",)
_OF_INDIRECTION = (
    *("rewrite where ev_class = any($1)", "inherits where inhparent = any($1)", "attrdef where adrelid = any($1)"),
    *("policy where polrelid = any($1)", "proc where oid = any($4)"),
)
"""The rows of the catalogs on which a statement's write scope depends. A stamp changes when any of them does."""


@dataclass(frozen=True)
class Triggers:
    """One set of our functions and triggers.

    Those made at run time are one role's, so that no role runs another's code.
    """

    schema: str
    role: int

    @cached_property
    def prefix(self) -> str:
        return "takeback_" if self == INSTALLED else f"takeback_{self.role}_"

    def function(self, name: str) -> str:
        return f"{self.schema}.{self.prefix}{name}{_VERSION}"

    @property
    def names(self) -> str:
        """The names of a table's triggers, as an array. Release 0.3.0 had one for all the rows of a partition."""
        return f"{array(self.prefix + each for each in (*_EVENTS, 'rows'))}::name[]"

    def _watched(self, lenient: str) -> str:
        """An SQL test that a table has working triggers of ours.

        Statement triggers are quicker, but do not tell a parent's rows from its children's.
        """
        return f"""(select bit_or(tgtype) & 60 = 60 and (bool_and(tgtype & 33 <> 0) or not {IN_A_HIERARCHY})
          from pg_trigger t where tgrelid = c.oid and tgname = any({self.names})
            and (tgenabled = 'A' or tgenabled = 'O' and {lenient}) and {_STILL_THERE}) is true"""

    def definitions(self) -> list[str]:
        """The statements that make the functions."""
        # A team's triggers are there for every role, and must show none the rows that it may not read.
        may_read = _MAY_READ if self == INSTALLED else "true"
        capture = f"""declare one text; batch text[] := '{{}}'; size bigint := 0;
        begin if {may_read.format("tg_relid")} then {_CAPTURE} end if; return null; end"""
        begin = f"""declare done text; {_COUNTERS} begin
          if current_setting('transaction_read_only')::bool then return 'read only'; end if;
          if coalesce(current_setting('takeback.pieces', true), '') <> '' then return 'begun'; end if;
          done := pg_advisory_xact_lock_shared({_LOCK})::text
            || set_config('takeback.pieces', '0', true) || set_config('takeback.role', '{self.role}', true);
          {_COUNTING} return {_COUNTS};
        end"""
        look = f"""declare {_COUNTERS} begin {_COUNTING} return concat(
          current_setting('takeback.pieces', true), '/', {_XID}, '/', {_COUNTS}, '/', array_to_json(array(
            select (select json_build_object('oid', c.oid::bigint, 'name', c.oid::regclass::text, 'kind', relkind,
                'written', mode = 'RowExclusiveLock' and (relkind = 'f' or relkind = 'r' and ({_MAY_BE_WRITTEN})),
                'defers', exists (select from pg_trigger where tgrelid = c.oid and tgdeferrable),
                'watched', relkind = 'r' and {self._watched(_FIRING)} and {may_read.format("c.oid")},
                'columns', array(select array[quote_ident(attname), format_type(atttypid, atttypmod)] from pg_attribute
                  where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum))
              from pg_class c where c.oid = l.relation and relkind in ('r', 'f', 'S', 'm') and relpersistence <> 't')
            from pg_lock_status() l where pid = pg_backend_pid() and relation >= 16384
              and mode in ('RowExclusiveLock', 'AccessExclusiveLock'))));
        end"""
        stamp = f"""declare found text := current_schemas(true)::text || {_versions(_OF_TABLES)}; begin
          if $3 <> '{{}}' then found := found || {_versions(_OF_CALLS)}; end if;
          if $5 then found := found || {_versions(_OF_INDIRECTION)}; end if;
          if octet_length(found) > 500 then return md5(found); end if;
          return found;
        end"""
        rows = "".join(f" set {name} = {value}" for name, value in ROW_SETTINGS.items())
        quick = " set jit = off set enable_seqscan = off set enable_bitmapscan = off"
        names = " set search_path = pg_catalog, pg_temp set quote_all_identifiers = off"
        functions = {
            "capture": ("() returns trigger", rows, capture),
            "begin": ("() returns text", "", begin),
            "look": ("() returns text", names + quick, look),
        }
        if self != INSTALLED:
            once = " set plan_cache_mode = force_generic_plan"
            functions["stamp"] = ("(oid[], name[], name[], oid[], bool) returns text", quick + once, stamp)
        return [
            f"create or replace function {self.function(name)}{signature} language plpgsql{settings} as"
            f" {_quoted(body)};\ngrant execute on function {self.function(name)} to public"
            for name, (signature, settings, body) in functions.items()
        ]

    def creation(self, table: str, by_row: bool, always: bool) -> str:
        """The statements that put the triggers on a table. None of them takes a lock that holds up a reader."""
        old, new = "old table takeback_old", "new table takeback_new"
        ours = f"when (pg_catalog.current_setting('takeback.role', true) = '{self.role}')"
        statements = []
        for event, rows in zip(_EVENTS, (new, f"{old} {new}", old, None), strict=True):
            trigger = f"trigger {self.prefix}{event}"
            each = "" if rows is None else "for each row" if by_row else f"referencing {rows}"
            statements.append(
                f"create or replace {trigger} {'after' if rows else 'before'} {event} on {table} {each} {ours}"
                f" execute function {self.function('capture')}()"
            )
            statements += [f"alter table {table} enable always {trigger}"] * always
        return "; ".join(statements)

    def unwatched(self, db: QueryRunner, oids: Iterable[int] | None = None) -> list[dict[str, Any]]:
        among = "true" if oids is None else f"c.oid = any({array(oids)}::oid[])"
        with db.reading(qualified=True):
            return db.rows(f"""
              select c.oid::bigint, c.oid::regclass::text as name, {IN_A_HIERARCHY} as by_row,
                pg_has_role(relowner, 'usage') as owned,
                has_table_privilege(c.oid, 'trigger') and has_schema_privilege(n.oid, 'usage') as allowed,
                array(select tgname from pg_trigger where tgrelid = c.oid and tgname = any({self.names})) as present
              from pg_class c join pg_namespace n on n.oid = relnamespace
              where {among} and relkind = 'r' and {USERS_SCHEMA} and not {self._watched(_NOT_OWNED)} order by 1""")

    def watch(self, db: QueryRunner, table: dict[str, Any], timeout: str) -> bool:
        """Put the triggers on a table.

        Returns False if another session is writing to it, if it is gone, or if the role may not.
        """
        statements = self.creation(table["name"], table["by_row"], table["owned"])
        if f"{self.prefix}rows" in table["present"]:
            enabling = (f"alter table {table['name']} enable always trigger {each}" for each in table["present"])
            statements = "; ".join(enabling)
        usual = db.run("show lock_timeout") or "0"
        try:
            with db.savepoint(first=f"set local lock_timeout = {literal(timeout)}"):
                db.run(f"{statements}; set local lock_timeout = {literal(usual)}")
        except Exception as error:
            if state_of(error) not in ("55P03", "40P01", "42501", "42P01"):
                raise
            return False
        return True


INSTALLED = Triggers(INSTALLED_SCHEMA, 0)


def _versions(sources: Iterable[str]) -> str:
    return f"array({' union all '.join(f'select xmin from pg_catalog.pg_{each}' for each in sources)})::text"


def _quoted(body: str) -> str:
    return literal(body) if "$body$" in body else f"$body${body}$body$"


def state_of(error: Exception) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def are_installed(db: QueryRunner) -> bool:
    """Whether a team has installed the functions by a migration."""
    name = INSTALLED.function("look").partition(".")[2]
    where = f"proname = '{name}' and pronamespace = pg_catalog.to_regnamespace('{INSTALLED_SCHEMA}')"
    return bool(db.run(f"select 1 from pg_catalog.pg_proc where {where}"))


def install(db: QueryRunner) -> Triggers:
    """Make the functions, unless they are there. It runs in the caller's transaction."""
    if are_installed(db):
        return INSTALLED
    db.run(f"select pg_catalog.pg_advisory_xact_lock_shared({_LOCK})")
    if found := _whole(db):
        return found
    db.run(f"select pg_catalog.pg_advisory_xact_lock({_INSTALLING})")
    if found := _whole(db):
        return found
    triggers = _find(db)[0] or _place(db)
    db.run(";".join(triggers.definitions()))
    return triggers


def _place(db: QueryRunner) -> Triggers:
    if db.run(
        "select 1 where to_regnamespace('takeback') is null and has_database_privilege(current_database(), 'create')"
    ):
        db.run(
            f"create schema takeback; comment on schema takeback is {literal(OWN_SCHEMA_COMMENT)};"
            "grant usage on schema takeback to public"
        )
    place = db.rows(f"""
      select quote_ident(nspname) as schema, {_ROLE}::bigint as role from pg_catalog.pg_namespace n
      where {USERS_SCHEMA} and has_schema_privilege(n.oid, 'create') and has_schema_privilege(n.oid, 'usage')
      order by nspname <> 'takeback', n.oid limit 1""")
    if not place:
        raise TakebackError(
            "not_permitted",
            f"To track {db.run('select current_database()::text')}, this role needs CREATE on that database or on one"
            " of its schemas. Or have the tables' owner run the migration from sql.migration().",
        )
    return Triggers(**place[0])


def _find(db: QueryRunner) -> tuple[Triggers | None, list[str]]:
    """This role's functions, of any release."""
    found = db.rows(f"""
      select pronamespace::regnamespace::text as schema, {_ROLE}::bigint as role, proname from pg_catalog.pg_proc
      where starts_with(proname, 'takeback_' || {_ROLE} || '_') and proname ~ '_({"|".join(_FUNCTIONS)})[0-9]+$'
        and pg_has_role(session_user, proowner, 'member')""")
    functions = [f"{each['schema']}.{each['proname']}" for each in found]
    return (Triggers(found[0]["schema"], found[0]["role"]) if found else None), functions


def _whole(db: QueryRunner) -> Triggers | None:
    found, functions = _find(db)
    return found if found and all(found.function(name) in functions for name in _FUNCTIONS) else None


def remove(db: QueryRunner, timeout: float) -> None:
    """Remove the functions and triggers that were made at run time.

    It waits in no queue, so what stays in use for `timeout` seconds stays. Safe at any time: it yields to a tracked
    transaction, and the next one puts back what it needs.
    """
    wait_until(lambda: _try_to_remove(db), timeout, 0.05)


def _try_to_remove(db: QueryRunner) -> bool:
    triggers, functions = _find(db)
    if triggers is None:
        return True
    ours = f"""select format('%s.%I', relnamespace::regnamespace, relname) as name, array_agg(tgname) as triggers,
      pg_has_role(relowner, 'usage') as owned from pg_trigger join pg_class c on c.oid = tgrelid
      where tgname = any({triggers.names}) group by 1, 3"""
    # A table at a time, so that none is held while another is tried. Only its owner may drop a trigger by itself.
    for table in db.rows(ours):
        if table["owned"]:
            drops = "".join(f"drop trigger if exists {each} on {table['name']};" for each in table["triggers"])
            _while_unused(db, [table], drops)
    if not _while_unused(db, db.rows(ours), f"drop function if exists {', '.join(functions)} cascade"):
        return False
    if db.run("select obj_description(to_regnamespace('takeback'), 'pg_namespace')") == OWN_SCHEMA_COMMENT:
        with suppress(psycopg.errors.DependentObjectsStillExist):  # Another role's are in it.
            _while_unused(db, [], "drop schema if exists takeback")
    return True


def _while_unused(db: QueryRunner, tables: list[dict[str, Any]], statements: str) -> bool:
    """Run statements, or return False if a tracked transaction is open or anybody uses one of the tables."""
    locks = "".join(f"lock table only {each['name']} nowait;" for each in tables if each["owned"])
    try:
        if not db.run(f"begin; select 1 where pg_try_advisory_xact_lock({_LOCK})"):
            return False
        db.run(f"set local lock_timeout = 1; {locks} {statements}; commit")
    except (psycopg.errors.LockNotAvailable, psycopg.errors.UndefinedTable):
        return False
    finally:
        if db.status:
            db.run("rollback")
    return True
