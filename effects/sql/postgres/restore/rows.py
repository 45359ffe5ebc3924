"""Exchanging some rows of some tables for others, if they are still as they were left."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import psycopg

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.model import PostgresRows, TableChange
from takeback.effects.sql.postgres.query_runner import OwnRunner, literal
from takeback.effects.sql.postgres.restore import domain_checks
from takeback.effects.sql.postgres.restore.disable_triggers import DisabledTriggers, orphaned
from takeback.effects.sql.postgres.restore.row_exchange import MANY, Exchange, Way
from takeback.effects.sql.postgres.restore.staging import InQueries, InTables, StagedRows, with_rows
from takeback.effects.sql.postgres.rows import PostgresRowStore, fields_of, record_of, row_of
from takeback.effects.sql.postgres.schema import constant_default, differs
from takeback.effects.sql.postgres.schema_query import OWN_NAME
from takeback.effects.sql.postgres.triggers import INSTALLED, are_installed

MOST_BYTES_IN_QUERIES = 64 << 20
FORCE = "--force overrides that. Add --dry-run to see what would be lost."
_REDO_FIRST = "If a revert did that, redo it, and then try again."

_NAMES = """array(select quote_ident(attname) from unnest(k.{0}key) with ordinality u (number, at)
  join pg_attribute on attrelid = k.{0}relid and attnum = number order by at)"""
_PARENT = "(select concat(case relkind when 'r' then 'only ' end, oid::regclass) from pg_class where oid = confrelid)"
_ENFORCED = "to_jsonb(k) -> 'conenforced' is distinct from 'false'"
_FACTS = f"""
with family as (select $1::oid as oid union select relid from pg_partition_ancestors($1))
select json_build_object(
  'columns', (select json_object_agg(quote_ident(attname), json_build_object('type', format_type(atttypid, atttypmod),
      'generated', attgenerated <> '', 'virtual', attgenerated = 'v', 'identity', attidentity,
      'default', pg_get_expr(adbin, adrelid)))
    from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where attrelid = $1 and attnum > 0 and not attisdropped),
  'key', (select {_NAMES.format("con")} from pg_constraint k where conrelid = $1 and contype = 'p'),
  'order', array(select quote_ident(attname) from pg_attribute where attrelid = $1 and attnum > 0 and not attisdropped
    order by attnum),
  'reactions', array(select json_build_array(what, state)
    from (select format('TRIGGER %I', tgname), tgenabled from pg_trigger
        where tgrelid = $1 and (not tgisinternal or tgparentid <> 0 and tgconstraint = 0) and tgname !~ '{OWN_NAME}'
          and tgfoid::regproc::text <> '{INSTALLED.function("capture")}'
      union all select format('RULE %I', rulename), ev_enabled from pg_rewrite where ev_class = $1) q (what, state)),
  'deferred_keys', exists (select from pg_constraint
    where conrelid = $1 and condeferrable and contype in ('p', 'u', 'x')),
  'parents', array(select json_build_object('name', confrelid::regclass::text, 'parent', {_PARENT},
      'from', {_NAMES.format("con")}, 'to', {_NAMES.format("conf")},
      'may_lock', has_any_column_privilege(confrelid, 'update'))
    from pg_constraint k where conrelid = $1 and contype = 'f' and {_ENFORCED}
      and not exists (select from pg_constraint where oid = k.conparentid and conrelid = k.conrelid)),
  'hidden', row_security_active($1) and (select relforcerowsecurity from pg_class where oid = $1),
  'references', array(select json_build_object('child', conrelid::regclass::text, 'stored', relkind = 'r',
      'from', {_NAMES.format("con")}, 'to', {_NAMES.format("conf")}, 'id', k.oid, 'parent', {_PARENT},
      'acts', confdeltype not in ('a', 'r') or confupdtype not in ('a', 'r'))
    from pg_constraint k join pg_class c on c.oid = conrelid
    where confrelid in (select oid from family) and {_ENFORCED}),
  'obstacles', array(select json_build_object('id', oid, 'table', conrelid::regclass::text,
      'is_foreign_key', contype = 'f',
      'drop', format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
      'create', format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
        conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')))
    from pg_constraint where conparentid = 0 and coninhcount = 0
      and (confrelid in (select oid from family) or conrelid = $1 and not convalidated)))
where $1 is not null"""


class Mismatch(Stuck):
    pass


class RowRestorer:
    def __init__(self, db: OwnRunner, store: PostgresRowStore, force: bool) -> None:
        self._db, self._store, self._force = db, store, force
        self._all_staged: list[StagedRows] = []
        self._avoid_ddl = False

    def apply(self, changes: list[TableChange]) -> list[TableChange]:
        """Exchange the rows, and return what was in fact done."""
        if not changes:
            return []
        self._avoid_ddl = are_installed(self._db)
        with nullcontext() if self._avoid_ddl else domain_checks.set_aside(self._db):
            return self._apply(changes)

    def _apply(self, changes: list[TableChange]) -> list[TableChange]:
        tables = [self._stage_rows(each) for each in changes]
        disabled = DisabledTriggers(self._db, tables, self._avoid_ddl)
        disabled.begin()
        # Without statistics, the planner may take many rows for few.
        many = any(each.going + each.image.rows.count > MANY for each in tables)
        self._db.run(f"set local enable_nestloop = {not many}")
        merged = [table for table in tables if self._force and self._keep_their_columns(table)]
        for table in tables if self._force else ():
            self._take_as_it_is(table)
        for table in tables:
            self._check_new_columns(table)
        hazards = {id for table in tables for id in self._check_references(table, tables)}
        self._exchange_somehow(tables, hazards, disabled)
        for table in merged:
            self._read_back(table)
        disabled.end(self._ask)
        self._db.run("set local enable_nestloop = on")
        for table in tables:
            table.staged.close()
        return [each.change for each in tables]

    def _ask(self, query: str) -> str | None:
        return self._db.run(with_rows(self._all_staged, query))

    def _stage_rows(self, change: TableChange) -> Exchange:
        old, image = change.old, change.new
        assert old and image
        with self._db.reading(qualified=True):
            facts = self._db.json(_FACTS.replace("$1", f"to_regclass({literal(image.name)})"))
        if facts is None:
            raise Stuck(f"The table {image.name} has been dropped or renamed since. {_REDO_FIRST}")
        columns = facts["columns"] = facts["columns"] or {}
        for name, type in image.columns:
            if columns.get(name, {}).get("type") != type:
                what = f"The column {name} of {image.name} has been dropped, renamed or given another type since."
                raise Stuck(f"{what} {_REDO_FIRST}")
        key = facts["key"] if facts["key"] and set(facts["key"]) <= set(image.names) else []
        # An update cannot set these.
        key += [name for name in image.names if key and name not in key and columns[name]["identity"] == "a"]
        if virtual := {at for at, name in enumerate(image.names) if columns[name]["virtual"]}:
            gone, came = self._store.difference(*(self._without(virtual, each.rows) for each in (old, image)))
            old, image = replace(old, rows=gone), replace(image, rows=came)
        staged: StagedRows
        if self._needs_no_tables(old.rows.size + image.rows.size):
            staged = InQueries(self._db, self._store, image, old.rows, facts["order"])
        else:
            staged = InTables(self._db, self._store, image, old.rows)
        self._all_staged.append(staged)
        return Exchange(change, image, facts, staged, old.rows.count, key)

    def _needs_no_tables(self, size: int) -> bool:
        """Whether to stage the rows in the queries themselves.

        Rows in queries are held in memory, so very many go to temporary tables if the role may make those.
        """
        if not self._avoid_ddl:
            return False
        may = "select 1 where has_database_privilege(current_database(), 'temporary')"
        return size <= MOST_BYTES_IN_QUERIES or not self._db.run(may)

    def _keep_their_columns(self, table: Exchange) -> bool:
        """In each row that both have updated, keep what only others changed. Returns whether there is such a row."""
        if not table.key:
            return False
        name = table.image.name
        shape = table.shape
        staged = table.staged
        pairs = f"{shape}_go g join only {name} t on {table.matches('t', '(g.r)')}"
        self._ask(f"select count(*) from (select from {pairs} for update of t) q")
        theirs = f"({pairs} and not {table.unchanged}) on {table.matches('(c.r)', '(g.r)')}"
        if not self._ask(f"select 1 from {shape}_come c join {theirs} limit 1"):
            return False
        merged = staged.row(
            lambda each: (
                f"case when row((c.r).{each})::text = row((g.r).{each})::text then t.{each} else (c.r).{each} end"
            )
        )
        row = f"case when t.ctid is null then c.r else {merged}::{staged.type} end"
        staged.refill("come", f"select {row} from {shape}_come c left join {theirs}")
        return True

    def _read_back(self, table: Exchange) -> None:
        """Read the merged rows back. A generated column of a merged row has a value that neither image had."""
        pairs = f"{table.shape}_come c join only {table.image.name} t on {table.matches('t', '(c.r)')}"
        table.staged.refill("come", f"select {table.live}::{table.staged.type} from {pairs}")
        table.change = replace(table.change, new=replace(table.image, rows=table.staged.read("come")))

    def _without(self, virtual: set[int], rows: PostgresRows) -> PostgresRows:
        """These rows, with NULL for their virtual columns.

        A virtual column is NULL to a trigger, and has its value in a query. It is left out of each comparison.
        """
        fields = map(fields_of, self._store.each(rows))
        return self._store.put(record_of([None if at in virtual else v for at, v in enumerate(row)]) for row in fields)

    def _take_as_it_is(self, table: Exchange) -> None:
        """For `--force`: let whatever is in those rows' place now be what goes."""
        name = table.image.name
        shape = table.shape
        live = table.live
        type = table.staged.type
        if table.key:
            keys = ", ".join(f"(r).{column}" for column in table.key)
            wanted = f"select {keys} from {shape}_go union select {keys} from {shape}_come"
            rows = f"select {live}::{type} from only {name} t where {row_of('t', table.key)} in ({wanted}) for update"
        else:
            both = f"select {live}::text from only {name} t intersect all select r::text from {shape}_go"
            rows = f"select r::{type} from ({both}) q (r)"
        table.staged.refill("go", rows)
        found = table.staged.read("go")
        assert table.change.old
        table.change = replace(table.change, old=replace(table.change.old, rows=found))
        table.going = found.count

    def _check_rows(self, tables: list[Exchange]) -> None:
        for table in tables:
            name = table.image.name
            shape = table.shape
            if row := self._ask(
                f"select r::text from {shape}_go except all select {table.live}::text from only {name} t limit 1"
            ):
                raise Stuck(f"Someone else has changed or deleted the row {row[:200]} of {name} since. {FORCE}")
            if table.key and (
                row := self._ask(
                    f"select {table.live}::text from only {name} t join {shape}_come c on {table.matches('t', '(c.r)')}"
                    f" where not exists (select from {shape}_go g where {table.matches('t', '(g.r)')}) limit 1"
                )
            ):
                raise Stuck(f"Someone else's row {row[:200]} of {name} has the key of one to put back. {FORCE}")

    def _check_new_columns(self, table: Exchange) -> None:
        """Raise if a row that goes has a value in a column that it did not have then."""
        for name, column in table.facts["columns"].items():
            default = constant_default(column["default"], column["type"])
            if name not in table.image.names and default and not column["identity"]:
                same = table.matches("t", "(g.r)") or table.unchanged
                found = f"from only {table.image.name} t join {table.for_good} g on {same}"
                if row := self._ask(f"select g.r::text {found} where {differs('t', name, default)} limit 1"):
                    raise Stuck(f"The row {row[:200]} of {table.image.name} now has a value in the new column {name}.")

    def _check_references(self, table: Exchange, tables: list[Exchange]) -> list[str]:
        """Raise if a cascade would reach another row.

        Returns the foreign keys that must be away for that to be sure.
        """
        hazards = []
        name = table.image.name
        locked = False
        for reference in table.facts["references"] if table.going else ():
            if not set(reference["to"]) <= set(table.image.names):
                hazards.append(reference["id"])
            elif set(reference["to"]) != set(table.key):
                values = ", ".join(f"(r).{column}" for column in [*table.key, *reference["to"]])
                moved = f"select {values} from {table.shape}_go except select {values} from {table.shape}_come"
                if reference["acts"] and (not table.key or self._ask(f"select 1 from ({moved}) q limit 1")):
                    hazards.append(reference["id"])
            elif reference["stored"]:
                if not locked:
                    # From here on, nobody can add a row that refers to them.
                    rows = f"select from only {name} t join {table.for_good} g on {table.matches('t', '(g.r)')}"
                    if self._ask(f"select count(*) from ({rows} for update of t) q") == "0":
                        continue
                    locked = True
                self._check_children(table, reference, tables)
        return hazards

    def _check_children(self, table: Exchange, reference: dict[str, Any], tables: list[Exchange]) -> None:
        child = next((each for each in tables if each.image.name == reference["child"]), None)
        keys = f"select {', '.join(f'(r).{column}' for column in reference['to'])} from {table.for_good} g"
        query = f"select {child.live if child else 'row(t.*)'}::text from only {reference['child']} t"
        query += f" where {row_of('t', reference['from'])} in ({keys})"
        query += f" except all select r::text from {child.shape}_go" if child else ""
        if row := self._ask(f"{query} limit 1"):
            if not self._force:
                self._check_rows(tables)
            raise orphaned(row, reference["child"], table.image.name)

    def _exchange_somehow(self, tables: list[Exchange], hazards: set[str], disabled: DisabledTriggers) -> None:
        """Try each way to exchange the rows, the quickest first."""
        if hazards:
            disabled.try_as_replica()
        if any(each.looks_like_an_update for each in tables):
            with suppress(psycopg.IntegrityError, Mismatch), self._db.savepoint():
                return self._exchange(tables, hazards, "update", disabled)
        try:
            with self._db.savepoint():
                return self._exchange(tables, hazards, "by key", disabled)
        except Mismatch:
            self._check_rows(tables)
            raise
        except psycopg.IntegrityError:
            # Such as two rows that swapped a unique value. If it is a true conflict, it comes up again.
            self._check_rows(tables)
            if self._avoid_ddl and not disabled.try_as_replica():
                acting = {each["id"] for table in tables for each in table.facts["references"] if each["acts"]}
                return self._exchange(tables, hazards | acting, "anew", disabled)
            return self._exchange(tables, None, "anew", disabled)

    def _exchange(self, tables: list[Exchange], hazards: set[str] | None, way: Way, disabled: DisabledTriggers) -> None:
        """Exchange all the rows in one statement.

        The foreign keys are checked at its end, so the tables need no order.
        """
        obstacles = {found["id"]: found for table in tables for found in table.facts["obstacles"]}
        away = [found for id, found in obstacles.items() if hazards is None or id in hazards]
        away = [each for each in away if not (disabled.is_replica and each["is_foreign_key"])]
        for each in away:
            disabled.alter(each["drop"], f"{each['table']} has constraints")
        parts = [part for at, table in enumerate(tables) for part in table.statements(at, way)]
        counts = ", ".join(
            "array[{}]".format(", ".join(f"(select count(*) from {verb}{at})" for verb in "dui"))
            for at in range(len(tables))
        )
        done = self._db.json(with_rows(self._all_staged, f"with {', '.join(parts)} select to_json(array[{counts}])"))
        for table, (deleted, updated, inserted) in zip(tables, done, strict=True):
            if deleted + updated != table.going or updated + inserted != table.image.rows.count:
                raise Mismatch(f"Someone else has changed these rows of {table.image.name}, or its key, since.")
        for each in away:
            self._db.run(each["create"])
