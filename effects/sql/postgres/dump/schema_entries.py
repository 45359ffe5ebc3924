"""The entries of the schema, from `pg_dump`. It has no statement that removes some of them, so this adds those."""

import re
from dataclasses import replace

from takeback.effects.sql.postgres.dump import archive, in_transaction, programs
from takeback.effects.sql.postgres.dump.archive import TocEntry
from takeback.effects.sql.postgres.dump.entries import AFTER_ROWS, BEFORE_ROWS, LAST, PRIVILEGES, DumpEntry
from takeback.effects.sql.postgres.dump.printed_sql import QUOTED, split
from takeback.effects.sql.postgres.query_runner import OwnRunner, literal
from takeback.effects.sql.postgres.schema import PostgresSchema
from takeback.effects.sql.postgres.schema_query import OWN_NAME

_HEADERS = ("ENCODING", "STDSTRINGS", "SEARCHPATH", "DATABASE", "DATABASE PROPERTIES")
_OWNED = (
    *("AGGREGATE", "COLLATION", "CONVERSION", "DOMAIN", "EVENT TRIGGER", "FOREIGN DATA WRAPPER", "FOREIGN TABLE"),
    *("FUNCTION", "MATERIALIZED VIEW", "OPERATOR", "OPERATOR CLASS", "OPERATOR FAMILY", "PROCEDURAL LANGUAGE"),
    *("PROCEDURE", "PUBLICATION", "SCHEMA", "SEQUENCE", "SERVER", "STATISTICS", "SUBSCRIPTION", "TABLE"),
    *("TEXT SEARCH CONFIGURATION", "TEXT SEARCH DICTIONARY", "TYPE", "VIEW"),
)
_STAGES = {"ACL": PRIVILEGES, "DEFAULT ACL": PRIVILEGES, "EVENT TRIGGER": LAST}
_SECTIONS = {archive.PRE_DATA: BEFORE_ROWS, archive.POST_DATA: AFTER_ROWS}
_PHRASES = {
    "ACL": "privileges of",
    "COMMENT": "comment on",
    "FK CONSTRAINT": "foreign key",
    "DEFAULT ACL": "",
    "TABLE ATTACH": "attachment of partition",
    "INDEX ATTACH": "attachment of index",
    "SEQUENCE OWNED BY": "column of sequence",
}
_WORDS = rf"(?:{QUOTED}|[^'\"])"
_REMOVALS = {
    "COMMENT": (rf"({_WORDS}*?) IS E?'.*", r"\1 IS NULL;"),
    "SECURITY LABEL": (rf"({_WORDS}*?) IS E?'.*", r"\1 IS NULL;"),
    "ROW SECURITY": (r"(.*) ENABLE (ROW LEVEL SECURITY;)\s*", r"\1 DISABLE \2"),
    "SEQUENCE OWNED BY": (rf"({_WORDS}*?) OWNED BY .*", r"\1 OWNED BY NONE;"),
    "PUBLICATION TABLE": (rf"({_WORDS}*?) ADD (TABLE ONLY (?:{QUOTED}|[^'\" ;])+).*", r"\1 DROP \2;"),
    "PUBLICATION TABLES IN SCHEMA": (rf"({_WORDS}*?) ADD (TABLES IN SCHEMA .*)", r"\1 DROP \2"),
    "SEQUENCE": (rf"({_WORDS}*?) ADD GENERATED .*", r"\1 DROP IDENTITY;"),
}
_GRANT = re.compile(rf"({_WORDS}*?)\b(GRANT|REVOKE) ({_WORDS}*) (?:TO|FROM) ({_WORDS}*?)(?: WITH GRANT OPTION)?")
_OF_A_SCHEMA = ("SCHEMA", "COMMENT", "ACL")


def read(db: OwnRunner, schema: PostgresSchema) -> list[DumpEntry]:
    """Read the schema's entries. Raises `TakebackError` if there is no `pg_dump` that works."""
    pg_dump = programs.find("pg_dump", db.connection.info.server_version)
    items = [each for each in archive.items(in_transaction.dump_schema(db, pg_dump)) if _is_wanted(each, schema)]
    keys = _keys(items)
    entries = public_schema(schema)
    stage = BEFORE_ROWS
    for item in items:
        stage = _STAGES.get(item.kind, _SECTIONS.get(item.section, stage))  # A comment follows its object.
        needs = [keys[each] for each in item.needs if each in keys] + [f"SCHEMA  {item.schema}"] * bool(item.schema)
        entries += _entries(db, schema, item, DumpEntry(keys[item.id], item.kind, _name(item), "", "", stage, needs))
    return entries


def public_schema(schema: PostgresSchema) -> list[DumpEntry]:
    """The entries of the schema `public`. `pg_dump` takes it for granted, and does not tell whether it is there."""
    if ("schema", "public") not in schema.by_key:
        return []
    owner = schema.by_key["owner of", "schema public"].definition.create.partition(" OWNER TO ")[2]
    owner = owner[1:-1].replace('""', '"') if owner.startswith('"') else owner
    made = "CREATE SCHEMA IF NOT EXISTS public;", "DROP SCHEMA public;"
    entries = [DumpEntry("SCHEMA  public", "SCHEMA", "schema public", *made, owner=owner, subject="SCHEMA public")]
    for kind, stage in (("COMMENT", BEFORE_ROWS), ("ACL", PRIVILEGES)):
        if found := schema.by_key.get((_PHRASES[kind], "schema public")):
            made = f"{found.definition.create};", f"{found.definition.drop};"
            entries.append(
                DumpEntry(f"{kind}  SCHEMA public", kind, str(found.definition), *made, stage, [entries[0].key])
            )
    return entries


def _is_wanted(item: TocEntry, schema: PostgresSchema) -> bool:
    schemas = ["public"] + ["takeback"] * (("schema", "takeback") not in schema.by_key)
    is_about_a_schema = item.kind in _OF_A_SCHEMA and not item.schema
    if is_about_a_schema and item.tag.removeprefix("SCHEMA ") in schemas:
        return False
    if item.kind in ("COMMENT", "ACL") and item.tag.startswith("DATABASE "):  # `extra_entries` reads those.
        return False
    is_ours = item.kind in ("FUNCTION", "TRIGGER", "ACL") and re.search(OWN_NAME.replace("^", "(^| )"), item.tag)
    return item.kind not in _HEADERS and not is_ours and bool(item.create)


def _keys(items: list[TocEntry]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for item in items:
        # These kinds have several objects under one tag, and so has "table name" where names have spaces.
        more = item.drop if item.kind.startswith("OPERATOR") else item.owner if item.kind == "DEFAULT ACL" else ""
        key = f"{item.kind} {item.schema} {item.tag}{more and ' '}{more}"
        while key in keys:
            key += "+"
        keys[key] = item.id
    return {id: key for key, id in keys.items()}


def _name(item: TocEntry) -> str:
    phrase = _PHRASES.get(item.kind, item.kind.lower())
    if item.kind == "DEFAULT ACL":
        return f"{item.tag.lower()} of {item.owner}" + f" in {item.schema}" * bool(item.schema)
    if " " in item.tag.partition("(")[0] or not item.schema:
        tag = re.sub(r"^([A-Z]+ )+", lambda words: words[0].lower(), item.tag)
        return f"{phrase} {tag}" + f" in {item.schema}" * (item.schema not in ("", "public"))
    return f"{phrase} {item.schema}.{item.tag}"


def _entries(db: OwnRunner, schema: PostgresSchema, item: TocEntry, entry: DumpEntry) -> list[DumpEntry]:
    create, method = item.create, item.access_method
    subject = re.fullmatch(r"DROP (.*?)(?: CASCADE)?;\s*", item.drop, re.DOTALL) if item.kind in _OWNED else None
    if item.kind == "EXTENSION":  # pg_dump leaves the version to the server that restores it.
        version = db.run(f"select extversion from pg_catalog.pg_extension where oid = {int(item.oid)}")
        create = f"{create.rstrip().removesuffix(';')} VERSION {literal(str(version))};"
    if item.relkind == "p" and method and subject:
        create = f"{create}ALTER {subject[1]} SET ACCESS METHOD {method};"
        method = ""
    found = schema.by_id.get(f"1259:{item.oid}") if item.kind in ("TABLE", "MATERIALIZED VIEW") else None
    entry = replace(
        entry,
        create=create,
        drop=item.drop or _removal(item),
        owner=item.owner,
        subject=subject[1] if subject and item.owner else "",
        tablespace=item.tablespace,
        access_method=method,
        table=found.definition.name if found and item.kind == "TABLE" else "",
    )
    if entry.table and "\n)\nINHERITS (" in create:
        added = (each.definition.create for each in schema.columns(entry.table))
        entry = replace(entry, columns=[each.removeprefix(f"ALTER TABLE {entry.table} ADD ") for each in added])
    if found and item.kind == "MATERIALIZED VIEW" and not found.definition.create.endswith(" WITH NO DATA"):
        refresh = f"REFRESH MATERIALIZED VIEW {found.definition.name}"
        made = f"{refresh};", f"{refresh} WITH NO DATA;"
        kind = "MATERIALIZED VIEW DATA"
        return [
            entry,
            DumpEntry(f"{kind} {found.definition.name}", kind, f"rows of {entry.name}", *made, LAST, [entry.key]),
        ]
    return [entry]


def _removal(item: TocEntry) -> str:
    if item.kind in ("ACL", "DEFAULT ACL"):
        return _opposite_grants(item.create)
    pattern, removal = _REMOVALS.get(item.kind, ("", ""))
    found = re.fullmatch(pattern, item.create, re.DOTALL)
    return found.expand(removal) if found else ""


def _opposite_grants(statements: str) -> str:
    opposites = []
    grantor = ""
    for statement in split(statements):
        if found := _GRANT.fullmatch(statement):
            start, verb, what, role = found.groups()
            opposite = f"REVOKE {what} FROM {role} CASCADE" if verb == "GRANT" else f"GRANT {what} TO {role}"
            opposites.append(f"{grantor}{start}{opposite};" + "RESET SESSION AUTHORIZATION;" * bool(grantor))
        else:
            grantor = f"{statement};" if statement.startswith("SET") else ""
    return "\n".join(reversed(opposites))
