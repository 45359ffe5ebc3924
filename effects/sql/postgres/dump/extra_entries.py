"""The entries that a dump of the schema lacks: the database's own properties, large objects, and extensions' data."""

import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from takeback.effects.sql.postgres import copy_format
from takeback.effects.sql.postgres.dump.entries import LAST, ROWS, Dump, DumpEntry
from takeback.effects.sql.postgres.dump.printed_sql import identifier
from takeback.effects.sql.postgres.query_runner import OwnRunner, literal
from takeback.effects.sql.postgres.rows import CHUNK, PostgresRowStore

_LISTS = ("search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries")
"""Settings whose items are each quoted."""
_ACL = """array(select json_build_array(privilege_type, case grantee when 0 then 'PUBLIC'
  else grantee::regrole::text end, is_grantable) from aclexplode(nullif({}, '{{}}')) {})"""
_DATABASE = f"""select to_jsonb(d) || jsonb_build_object('name', quote_ident(datname), 'owner', pg_get_userbyid(datdba),
  'encoding', pg_encoding_to_char(encoding), 'comment', shobj_description(oid, 'pg_database'),
  'tablespace', (select nullif(spcname, 'pg_default') from pg_tablespace t where t.oid = dattablespace),
  'grants', case when not datacl::text[] @> acldefault('d', datdba)::text[] or cardinality(datacl) > 2
    then {_ACL.format("datacl", "order by grantee, privilege_type")} end,
  'usual', {_ACL.format("acldefault('d', datdba)", "")},
  'settings', array(select json_build_array(nullif(setrole, 0)::regrole::text, each) from pg_db_role_setting,
    unnest(setconfig) with ordinality s (each, at) where setdatabase = d.oid order by setrole::regrole::text, at))
  from pg_database d where datname = current_database()"""
CAN_READ_OBJECT = """(pg_has_role(lomowner, 'usage') or exists (select from aclexplode(nullif(lomacl, '{}'))
  where privilege_type = 'SELECT' and (grantee = 0 or pg_has_role(grantee, 'usage'))))"""
_LARGE_OBJECTS = f"""select oid, pg_get_userbyid(lomowner) as owner, obj_description(oid, 'pg_largeobject') as comment,
  case when {CAN_READ_OBJECT} then encode(sha256(lo_get(oid)), 'hex') end as digest,
  {_ACL.format("lomacl", "where grantee <> lomowner")} as grants from pg_largeobject_metadata order by oid"""
_CONFIGURATION = """select extname, c.oid::regclass::text as name, relkind, condition,
  (select string_agg(quote_ident(attname), ', ' order by attnum) from pg_attribute
    where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = '') as columns
  from pg_extension, unnest(extconfig, extcondition) with ordinality u (id, condition, at) join pg_class c on c.oid = id
  where has_table_privilege(c.oid, 'select') and has_schema_privilege(relnamespace, 'usage')
    and not row_security_active(c.oid) order by extname, at"""
UNREADABLE = "unreadable"


def read(db: OwnRunner, store: PostgresRowStore, known: Dump | None) -> list[DumpEntry]:
    """Read those entries. What `known` has stored is not fetched again."""
    stored = {each.digest: each.data for each in known.listed if each.digest} if known else {}
    with db.reading(qualified=True):
        entries = [*_large_objects(db, store, stored), *_configuration(db, store, stored)]
        return [*entries, *_properties(db.json(_DATABASE))]


def locale(db: OwnRunner) -> str:
    return _options(db.json(_DATABASE))


def _properties(database: dict[str, Any]) -> Iterator[DumpEntry]:
    subject = f"DATABASE {database['name']}"

    def entry(kind: str, name: str, create: str, drop: str = "") -> DumpEntry:
        return DumpEntry(f"{kind} {name}", kind, name, create, drop, LAST, ["DATABASE OWNER"] * ("GRANT" in drop))

    yield DumpEntry("DATABASE", "DATABASE", "locale or tablespace of the database", _options(database), stage=LAST)
    owner = DumpEntry("DATABASE OWNER", "DATABASE OWNER", "owner of the database", "", stage=LAST)
    yield replace(owner, owner=database["owner"], subject=subject)
    if (grants := database["grants"]) is not None:
        usual = database["usual"]
        made = _revoke(subject, usual) + _grant(subject, grants), _revoke(subject, grants) + _grant(subject, usual)
        yield entry("DATABASE PROPERTY", "privileges of the database", *made)
    for name, start, value, usual in (
        ("comment on", f"COMMENT ON {subject} IS", database["comment"] and literal(database["comment"]), "NULL"),
        ("connection limit of", f"ALTER {subject} CONNECTION LIMIT", database["datconnlimit"], -1),
        ("template flag of", f"ALTER {subject} IS_TEMPLATE", database["datistemplate"], False),
    ):
        if value not in (None, usual):
            yield entry("DATABASE PROPERTY", f"{name} the database", f"{start} {value};", f"{start} {usual};")
    for role, setting in database["settings"]:
        name, _, value = setting.partition("=")
        items = re.findall(r'"((?:[^"]|"")*)"|([^\s,]+)', value) if name in _LISTS else []
        value = ", ".join(literal(bare or quoted.replace('""', '"')) for quoted, bare in items) or literal(value)
        start = f"ALTER ROLE {role} IN {subject}" if role else f"ALTER {subject}"
        made = f"{start} SET {identifier(name)} TO {value};", f"{start} RESET {identifier(name)};"
        yield entry("DATABASE SETTING", f"setting {name} of {f'{role} in ' if role else ''}the database", *made)


def _options(database: dict[str, Any]) -> str:
    """The database's options, as CREATE DATABASE takes them."""
    provider = {"i": "icu", "b": "builtin"}.get(database.get("datlocprovider", ""))
    options = {
        "ENCODING": database["encoding"],
        "LC_COLLATE": database["datcollate"],
        "LC_CTYPE": database["datctype"],
        "LOCALE_PROVIDER": provider,
        f"{provider}_LOCALE".upper(): database.get("datlocale") or database.get("daticulocale"),
        "ICU_RULES": database.get("daticurules"),
        "TABLESPACE": database["tablespace"],
    }
    return " ".join(f"{name} {literal(value)}" for name, value in options.items() if value)


def _grant(subject: str, grants: list[list[Any]]) -> str:
    return "".join(f"GRANT {what} ON {subject} TO {who}{' WITH GRANT OPTION' * more};\n" for what, who, more in grants)


def _revoke(subject: str, grants: list[list[Any]]) -> str:
    return "".join(f"REVOKE ALL ON {subject} FROM {who} CASCADE;\n" for who in dict.fromkeys(g[1] for g in grants))


def _large_objects(db: OwnRunner, store: PostgresRowStore, stored: dict[str, list[str]]) -> Iterator[DumpEntry]:
    for found in db.rows(_LARGE_OBJECTS):
        oid, digest = found["oid"], found["digest"]
        subject = f"LARGE OBJECT {oid}"
        data = stored.get(digest, [])
        for at in count(0, CHUNK) if digest and not data else ():
            chunk = b64decode(db.run(f"select encode(lo_get({oid}, {at}, {CHUNK}), 'base64')") or "")
            data.append(store.blobs.put(chunk, verify=True).hex())
            if len(chunk) < CHUNK:
                break
        create = f"SELECT pg_catalog.lo_create({oid});\n{_grant(subject, found['grants'])}"
        create += f"COMMENT ON {subject} IS {literal(found['comment'])};" if found["comment"] else ""
        entry = DumpEntry(
            subject, "LARGE OBJECT", subject.lower(), create, f"SELECT pg_catalog.lo_unlink({oid});", ROWS
        )
        yield replace(entry, owner=found["owner"], subject=subject, digest=digest or UNREADABLE, data=data)


def _configuration(db: OwnRunner, store: PostgresRowStore, stored: dict[str, list[str]]) -> Iterator[DumpEntry]:
    """The tables and sequences that extensions have marked as holding the user's data."""
    for found in db.rows(_CONFIGURATION):
        name = found["name"]
        needs = [f"EXTENSION  {found['extname']}"]
        if found["relkind"] == "S":
            position = db.run(f"select format('%s, %L', last_value, is_called) from {name}")
            create = f"SELECT pg_catalog.setval({literal(name)}, {position});"
            kind = "EXTENSION SEQUENCE"
            yield DumpEntry(f"{kind} {name}", kind, f"position of {name}", create, "SELECT;", ROWS, needs)
            continue
        source = f"ONLY {name} {found['condition']}"
        kind = "EXTENSION DATA"
        rows = f"(select convert_to(row({found['columns']})::text, 'UTF8') as r from {source}) q"
        joined = f"coalesce(string_agg(r || decode('00', 'hex'), '' order by r), '') as records from {rows}"
        digest = f"rows {db.run(f'''select encode(sha256(records), 'hex') from (select {joined}) q''')}"
        if not (data := stored.get(digest)):
            records = b64decode(db.run(f"select encode(records, 'base64') from (select {joined}) q") or "")
            data = [store.blobs.put(copy_format.csv_of(records), verify=True).hex()]
        drop = f"DELETE FROM {source};"
        create = f"{drop}\nCOPY {name} ({found['columns']}) FROM STDIN (FORMAT csv);"
        yield DumpEntry(f"{kind} {name}", kind, f"rows of {name}", create, drop, ROWS, needs, digest=digest, data=data)
