"""The migration by which a team installs the functions and triggers once. takeback never removes those.

Each is one statement, with no percent sign or colon that a driver would take for a parameter.
"""

from collections.abc import Sequence

from takeback.effects.sql.postgres.query_runner import literal
from takeback.effects.sql.postgres.schema_query import USERS_SCHEMA
from takeback.effects.sql.postgres.triggers import IN_A_HIERARCHY, INSTALLED, INSTALLED_SCHEMA

_TABLE = "takeback_table"


def script(tables: Sequence[str], remove: bool) -> str:
    return _removal(tables) if remove else _installation(tables)


def _installation(tables: Sequence[str]) -> str:
    by_row, by_statement = (
        literal(INSTALLED.creation(_TABLE, each, always=True)).replace("; ", ";\n        ") for each in (True, False)
    )
    definitions = ";\n".join(INSTALLED.definitions())
    return _block(f"""
  create schema if not exists {INSTALLED_SCHEMA};
  grant usage on schema {INSTALLED_SCHEMA} to public;
  {definitions};
  for one in {_chosen(tables)} loop
    execute replace(case when one.by_row
      then {by_row}
      else {by_statement} end,
      '{_TABLE}', one.name);
  end loop;""")


def _removal(tables: Sequence[str]) -> str:
    if not tables:
        functions = ", ".join(INSTALLED.function(each) for each in ("capture", "begin", "look"))
        return _block(f"\n  drop function if exists {functions} cascade;\n  drop schema if exists {INSTALLED_SCHEMA};")
    return _block(f"""
  for one in select tgname, name from ({_chosen(tables)}) c
      join pg_trigger on tgrelid = c.oid and tgname = any({INSTALLED.names}) loop
    execute 'drop trigger ' || quote_ident(one.tgname) || ' on ' || one.name;
  end loop;""")


def _chosen(tables: Sequence[str]) -> str:
    """A query for those tables with their partitions and children, or else for every table that the role owns."""
    named = ", ".join(f"{_plain(each)}::regclass::oid" for each in tables)
    among = f"""c.oid in (with recursive family (oid) as (select unnest(array[{named}])
      union select inhrelid from pg_inherits join family on inhparent = family.oid) select oid from family)"""
    owned = """pg_has_role(relowner, 'usage')
      and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')"""
    return f"""select c.oid, c.oid::regclass::text as name, {IN_A_HIERARCHY} as by_row
    from pg_class c join pg_namespace n on n.oid = relnamespace where relkind = 'r' and {USERS_SCHEMA}
    and {among if tables else owned}"""


def _plain(name: str) -> str:
    """A literal that can end no block around it, and in which no driver finds a parameter."""
    return literal(name).translate({ord(each): f"\\x{ord(each):02x}" for each in "$%:"})


def _block(body: str) -> str:
    return f"do $takeback$ declare one record; begin{body}\nend $takeback$;\n"
