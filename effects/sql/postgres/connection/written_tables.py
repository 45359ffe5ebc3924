"""Finding the tables that a statement may write: also through views, rules, cascades, triggers and functions."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from takeback.effects.sql.postgres.connection import statement_targets
from takeback.effects.sql.postgres.connection.statement_targets import Name, Targets, Verb
from takeback.effects.sql.postgres.connection.statements import tokens_of
from takeback.effects.sql.postgres.query_runner import QueryRunner, array
from takeback.effects.sql.postgres.schema_query import OWN_NAME

Path = tuple[str, ...]
"""The schemas in which a name is looked for."""
Columns = frozenset[str] | None

_TRIGGER_BITS = {"insert": 4, "delete": 8, "update": 16, "truncate": 32}
_BEFORE_EACH_ROW, _INSTEAD = 3, 64
_RULE_EVENTS = {"update": "2", "insert": "3", "delete": "4"}
_COLUMNS = "array(select attname from pg_attribute where attrelid = {0}relid and attnum = any({0}key))"
_USED = """select refobjid::bigint from pg_depend
  where refclassid = 'pg_proc'::regclass and refobjid >= 16384 and classid = 'pg_{}'::regclass"""
_NAMED = """select json_build_object(
  'relations', array(select json_build_object('oid', c.oid::bigint, 'name', relname, 'schema', nspname,
      'is_code', relkind = 'v' or relrowsecurity)
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where {relations} and relkind in ('r', 'p', 'v') and c.oid >= 16384),
  'routines', array(select json_build_object('oid', p.oid::bigint, 'name', proname, 'schema', nspname)
    from pg_proc p join pg_namespace n on n.oid = pronamespace
    where proname = any({routines}::name[]) and p.oid >= 16384 and prorettype <> 'trigger'::regtype))"""
_RELATION = f"""select json_build_object(
  'name', relname, 'is_indirect', relhasrules or relhassubclass or relrowsecurity,
  'query', case relkind when 'v' then pg_get_viewdef(c.oid) end,
  'partition_key', case relkind when 'p' then pg_get_partkeydef(c.oid) end,
  'children', array(select inhrelid::bigint from pg_inherits where inhparent = c.oid),
  'generated', array(select attname from pg_attribute where attrelid = c.oid and attgenerated <> ''),
  'references', array(select json_build_object('child', conrelid::bigint, 'delete', confdeltype, 'update', confupdtype,
      'from', {_COLUMNS.format("con")}, 'to', {_COLUMNS.format("conf")}) from pg_constraint where confrelid = c.oid),
  'triggers', array(select json_build_object('type', tgtype, 'routine', tgfoid::bigint) from pg_trigger
    where tgrelid = c.oid and tgfoid >= 16384 and tgenabled <> 'D' and tgname !~ '{OWN_NAME}'),
  'rules', array(select json_build_object('event', ev_type, 'text', pg_get_ruledef(oid),
      'replaces', is_instead and ev_qual::text = '<>') from pg_rewrite where ev_class = c.oid and ev_type <> '1'),
  'policies', array({_USED.format("policy")} and objid in (select oid from pg_policy where polrelid = c.oid)),
  'expressions', array({_USED.format("attrdef")} and objid in (select oid from pg_attrdef where adrelid = c.oid)
    union {_USED.format("constraint")} and objid in (select oid from pg_constraint where conrelid = c.oid)))
  from pg_class c where oid = """
_ROUTINE = f"""select json_build_object('language', lanname, 'volatile', provolatile = 'v', 'library', probin,
  'body', case when prosqlbody is null then prosrc else pg_get_function_sqlbody(p.oid) end,
  'path', (select substr(each, 13) from unnest(proconfig) each where starts_with(each, 'search_path=')),
  'tables', array(select t.objid::bigint from pg_depend f join pg_depend t using (refclassid, refobjid, deptype)
    where f.classid = p.tableoid and f.objid = p.oid and deptype = 'e' and t.classid = 'pg_class'::regclass),
  'uses', array({_USED.format("proc")} and objid = p.oid))
  from pg_proc p join pg_language l on l.oid = prolang where p.oid = """
_UNNAMED = """select coalesce(json_agg(p.oid::bigint), '[]') from pg_proc p join pg_language l on l.oid = prolang
  where provolatile = 'v' and lanname not in ('c', 'internal') and p.oid = any(array(
    select oprcode::oid from pg_operator where oid >= 16384 union select castfunc from pg_cast where oid >= 16384
    union select refobjid from pg_constraint k join pg_depend on classid = k.tableoid and objid = k.oid
      where contypid >= 16384 and refclassid = 'pg_proc'::regclass
    union select evtfoid from pg_event_trigger where evtenabled <> 'D' and {}))"""
"""What a statement calls without naming it."""
_OF_ANY_READ = f"""select to_json(array({_USED.format("rewrite")} union {_USED.format("policy")}))"""
_HARMLESS = {
    *("autoinc", "btree_gin", "btree_gist", "citext", "cube", "dblink", "earthdistance", "fuzzystrmatch", "hstore"),
    *("insert_username", "isn", "lo", "ltree", "moddatetime", "pg_buffercache", "pg_prewarm", "pg_stat_statements"),
    *("pg_trgm", "pgcrypto", "pgstattuple", "seg", "tablefunc", "tcn", "unaccent", "uuid-ossp", "_int"),
    *("pg_cron", "pg_net", "pg_uuidv7", "pgsodium", "postgis", "postgis_raster", "vector"),
}
"""Libraries whose compiled functions write no table of the transaction but their extension's own."""


@dataclass
class WriteScope:
    named: set[int] = field(default_factory=set)
    """The relations that the statement itself writes."""
    written: set[int] = field(default_factory=set)
    anywhere: bool = False
    """It runs code that does not tell which tables it writes."""
    by_pattern: bool = False
    """Or tells only a part of their names."""
    relations: set[int] = field(default_factory=set)
    routines: set[int] = field(default_factory=set)
    relation_names: set[str] = field(default_factory=set)
    routine_names: set[str] = field(default_factory=set)
    """With the three above, all that the answer depends on."""
    is_indirect: bool = False
    """It leads through a rule, a view, a parent or a function."""


def scope_of(db: QueryRunner, statement: Targets, changes_schema: bool) -> WriteScope:
    path = tuple(db.json("select pg_catalog.to_json(pg_catalog.current_schemas(true))"))
    with db.reading(qualified=True):
        search = _Search(db)
        search.scope.named = search.code(statement, path)
        for oid in db.json(_UNNAMED.format(changes_schema)):
            search.call(oid, path)
        search.finish()
        return search.scope


class _Search:
    def __init__(self, db: QueryRunner) -> None:
        self._db = db
        self.scope = WriteScope()
        self._facts: dict[str, dict[str, Any] | None] = {}
        self._seen: set[tuple[Any, ...]] = set()
        self._waiting: list[tuple[Any, ...]] = []

    def finish(self) -> None:
        while self._waiting:
            visit, *arguments = self._waiting.pop()
            visit(*arguments)

    def _later(self, visit: Callable[..., None], *arguments: object) -> None:
        if (work := (visit, *arguments)) not in self._seen:
            self._seen.add(work)
            self._waiting.append(work)

    def call(self, oid: int, path: Path) -> None:
        self._later(self._routine, oid, path)

    def code(self, found: Targets, path: Path, may_write: bool = True) -> set[int]:
        """Follow what a piece of SQL writes and calls. Returns the relations that it writes by name."""
        scope = self.scope
        db = self._db
        written = set()
        scope.anywhere |= found.dynamic and may_write
        for oid in db.json(_OF_ANY_READ) if found.reads_unnamed else ():
            self.call(oid, path)
        for name in found.prepared:
            text = db.run(f"select statement from pg_prepared_statements where name = any({array([name])}::text[])")
            written |= self.code(statement_targets.of_code(text or ""), path)
        if not found.words:
            return written
        words = {*found.words, *(each.replace("%%", "%") for each in found.words)}
        among = f"relname = any({array(words)}::name[])"
        if patterns := [each.table.pattern for each in found.writes if each.table.pattern and not found.dynamic]:
            among = f"({among} or relname ~ any({array(patterns)}::text[]))"
            scope.by_pattern = True
        named = db.json(_NAMED.format(relations=among, routines=array(each.name for each in found.calls)))
        scope.routine_names |= {each.name for each in found.calls}
        scope.relation_names |= {each.table.name for each in found.writes}
        # Code that sets the path, or renames, may mean other tables by its names than they mean now.
        path_there = () if "search_path" in words or "set_config" in words else path
        for write in found.writes:
            if write.table.pattern and found.dynamic:
                continue
            tables = _meant(write.table, named["relations"], path_there, only_first=True)
            if not tables and not words.isdisjoint(("rename", "view", "schema")):
                tables = [each["oid"] for each in named["relations"]]
            written.update(tables)
            for oid in tables:
                self._later(self._write, oid, write.verb, write.columns, path)
        for call in found.calls:
            for oid in _meant(call, named["routines"], path_there, only_first=False):
                self.call(oid, path)
        for each in named["relations"]:
            if each["is_code"]:
                self._later(self._read, each["oid"], path)
        return written

    def _about(self, query: str, oid: int) -> dict[str, Any] | None:
        if (query := f"{query}{oid}") not in self._facts:
            self._facts[query] = self._db.json(query)
        return self._facts[query]

    def _routine(self, oid: int, path: Path) -> None:
        self.scope.routines.add(oid)
        self.scope.is_indirect = True
        if (facts := self._about(_ROUTINE, oid)) is None:
            return
        if facts["path"] is not None:
            own = tuple(each.removeprefix('"') for each in tokens_of(facts["path"]) if each != ",")
            path = () if "$user" in own else own
        if facts["language"] in ("sql", "plpgsql"):
            self.code(statement_targets.of_code(facts["body"]), path, facts["volatile"])
        elif facts["language"] not in ("c", "internal"):
            self.scope.anywhere |= facts["volatile"]
        elif facts["volatile"]:
            library = re.sub(r".*/|(-[\d.]+)?(\.so)?$", "", facts["library"] or "")
            self.scope.anywhere |= facts["language"] == "c" and library not in _HARMLESS
            self.scope.written.update(facts["tables"])
            self.scope.relations.update(facts["tables"])
        for each in facts["uses"]:
            self.call(each, path)

    def _read(self, oid: int, path: Path) -> None:
        self.scope.relations.add(oid)
        if facts := self._about(_RELATION, oid):
            self.scope.relation_names.add(facts["name"])
            self.scope.is_indirect |= facts["is_indirect"]
            self.code(statement_targets.of_code(facts["query"] or ""), path)
            for each in facts["policies"]:
                self.call(each, path)

    def _write(self, oid: int, verb: Verb, columns: Columns, path: Path) -> None:
        self._later(self._read, oid, path)
        if (facts := self._about(_RELATION, oid)) is None:
            return
        rules = [each for each in facts["rules"] if each["event"] == _RULE_EVENTS.get(verb)]
        triggers = [each for each in facts["triggers"] if each["type"] & _TRIGGER_BITS[verb]]
        for rule in rules:
            self.code(statement_targets.of_code(rule["text"]), path)
        for each in (*(each["routine"] for each in triggers), *facts["expressions"] * (verb in ("insert", "update"))):
            self.call(each, path)
        if facts["query"]:
            replaced = any(each["replaces"] for each in rules) or any(each["type"] & _INSTEAD for each in triggers)
            if not replaced and (base := statement_targets.base_of_view(facts["query"])):
                self.code(Targets(frozenset([statement_targets.Write(base, verb)]), words=frozenset([base.name])), path)
            return
        self.scope.written.add(oid)
        if columns is not None:
            columns = columns.union(facts["generated"], *map(self._set_by, triggers))
        key = {each.removeprefix('"') for each in tokens_of(facts["partition_key"] or "")}
        moves = verb == "update" and key and _may_set(columns, key)
        for child in facts["children"] if key or verb != "insert" else ():
            for done in (verb, "delete", "insert") if moves else (verb,):
                self._later(self._write, child, done, columns, path)
        for reference in facts["references"]:
            self._cascade(reference, verb, columns, path)

    def _set_by(self, trigger: dict[str, Any]) -> Iterable[str]:
        """The columns that a trigger may change in the row that is being written."""
        facts = trigger["type"] & _BEFORE_EACH_ROW == _BEFORE_EACH_ROW and self._about(_ROUTINE, trigger["routine"])
        return statement_targets.of_code(facts["body"]).words if facts else ()

    def _cascade(self, reference: dict[str, Any], verb: Verb, columns: Columns, path: Path) -> None:
        action = reference.get(verb, "a")
        if verb == "truncate" or (verb, action) == ("delete", "c"):
            self._later(self._write, reference["child"], verb, None, path)
        elif action in "cnd" and (verb == "delete" or _may_set(columns, reference["to"])):
            self._later(self._write, reference["child"], "update", frozenset(reference["from"]), path)


def _may_set(columns: Columns, wanted: Iterable[str]) -> bool:
    return columns is None or not columns.isdisjoint(wanted)


def _meant(name: Name, candidates: list[dict[str, Any]], path: Path, only_first: bool) -> list[int]:
    """The objects that a name may mean. If the path does not tell, it may be any of that name."""
    found = [each for each in candidates if name.fits(each["schema"], each["name"])]
    if name.schema or name.pattern:
        return [each["oid"] for each in found]
    in_path = sorted((each for each in found if each["schema"] in path), key=lambda each: path.index(each["schema"]))
    return [each["oid"] for each in (in_path[:1] if only_first else in_path) or found]
