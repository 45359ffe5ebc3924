"""Warning ahead of time of what a revert could not return if the database were wiped now."""

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, some
from takeback.effects.sql.postgres.address import connect, message_of, name_of
from takeback.effects.sql.postgres.dump import programs
from takeback.effects.sql.postgres.dump.extra_entries import CAN_READ_OBJECT
from takeback.effects.sql.postgres.schema_query import USERS_SCHEMA
from takeback.effects.sql.postgres.snapshots import TABLES

_USERS = "oid >= 16384 and (tableoid, oid) not in (select classid, objid from pg_depend where deptype in ('e', 'i'))"
_FOR_SUPERUSERS = {
    "event_trigger": "true",
    "foreign_data_wrapper": "true",
    "opclass": "true",
    "ts_parser": "true",
    "ts_template": "true",
    "am": "true",
    "language": "true",
    "publication": "puballtables",
    "proc": "prokind <> 'a' and (proleakproof or prolang in (select oid from pg_language where not lanpltrusted))",
    "extension": """exists (select from pg_available_extension_versions
      where name = extname and version = extversion and superuser and not trusted)""",
}
_PRIVILEGED = " union all ".join(
    f"select pg_describe_object(tableoid, oid, 0) from pg_{catalog} where {_USERS} and {condition}"
    for catalog, condition in _FOR_SUPERUSERS.items()
)
_FACTS = f"""select json_build_object('role', current_user, 'superuser', rolsuper, 'createdb', rolcreatedb,
  'unread', array(select name from ({TABLES}) t where not readable
    union all select format('%I.%I', nspname, relname) from pg_class c join pg_namespace n on n.oid = relnamespace
      where relkind = 'S' and {USERS_SCHEMA}
      and not (has_table_privilege(c.oid, 'select') and has_schema_privilege(n.oid, 'usage'))
    union all select 'large object ' || oid from pg_largeobject_metadata where not {CAN_READ_OBJECT} order by 1),
  'privileged', array({_PRIVILEGED} order by 1),
  'owners', array(select distinct refobjid::regrole::text from pg_shdepend s
    where deptype = 'o' and not pg_has_role(refobjid, 'member')
      and dbid = (select oid from pg_database where datname = current_database())
      and (classid, objid) not in (select classid, objid from pg_depend where deptype = 'e')
    union select relowner::regrole::text from pg_class c join pg_namespace n on n.oid = relnamespace
      where {USERS_SCHEMA} and relkind in ('r', 'p', 'v', 'm') and not pg_has_role(relowner, 'member')
      and ('pg_class'::regclass, c.oid) not in (select classid, objid from pg_depend where deptype = 'e') order by 1))
  from pg_roles where rolname = current_user"""


def unrestorable(url: str) -> list[str]:
    """Return a sentence for each kind of object that could not return. It may download `pg_dump`."""
    try:
        with connect(url) as db:
            facts = db.json(f"set local lock_timeout = '10s'; {_FACTS}")
            version = db.connection.info.server_version
    except psycopg.Error as error:
        raise TakebackError("unreadable", clean(f"{name_of(url)} cannot be read: {message_of(error)}")) from None
    told = []
    role = f"The role {facts['role']}"
    try:
        programs.find("pg_dump", version, retry=True)
    except TakebackError as error:
        told.append(f"Rows and ordinary tables can return, but no partitioning, aggregates or the like. {error.reason}")
    if not facts["superuser"]:
        if facts["unread"]:
            told.append(f"{role} cannot read {some(facts['unread'], 8)}, whose contents cannot return.")
        if facts["privileged"]:
            told.append(f"Only a superuser could make these again: {some(facts['privileged'], 8)}.")
        if facts["owners"]:
            told.append(f"{role} cannot alter what belongs to {some(facts['owners'], 8)}, or give it back.")
        if not facts["createdb"]:
            told.append(f"{role} lacks CREATEDB: if the database is dropped, create it before you roll back.")
    return [clean(each) for each in told]
