"""Capturing a statement that may change the schema, by reading the schema before and after it."""

from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any

from takeback.contract.policy.settings import WorkspaceSettings
from takeback.contract.text import size_text
from takeback.effects.sql.postgres.address import POOLER_TIMEOUT, connect
from takeback.effects.sql.postgres.compare import SchemaComparison
from takeback.effects.sql.postgres.connection.capture import CapturedStatement, PostgresCapture
from takeback.effects.sql.postgres.connection.statements import PostgresStatement
from takeback.effects.sql.postgres.model import Delta, PostgresRows, TableChange, TableImage
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.effects.sql.postgres.restore.reshape import holds_values
from takeback.effects.sql.postgres.rows import row_of
from takeback.effects.sql.postgres.schema import PostgresSchema, SchemaObject

_PROPERTIES = ("constraint", "default", "not", "identity")


class Irreversible(Exception):
    pass


class Migration:
    def __init__(
        self, db: QueryRunner, url: str, capture: PostgresCapture, statement: PostgresStatement, before: PostgresSchema
    ) -> None:
        self._db = db
        self._capture = capture
        self._statement = statement
        self._before = before
        self._url = url
        self._saved: dict[str, PostgresRows] = {}
        run = capture.recorder.run
        self._size_left = self._limit = (run.spec.settings if run else WorkspaceSettings()).max_database_size
        self._first_item = len(capture.items)
        self._earlier = capture.sent()
        self._positions = before.positions(db)

    def save(self) -> None:
        """Copies the tables whose rows the statement may destroy, by what it names."""
        statement = self._statement
        if statement.words[0] in ("do", "call") and statement.has("disable"):
            raise Irreversible("it may disable the triggers that capture rows. Do that in a statement of its own.")
        for table in self._at_risk():
            self._db.run(f"LOCK TABLE ONLY {table.definition.name} IN SHARE ROW EXCLUSIVE MODE")
            self._saved[table.id] = self._read(table.definition.name)

    def finish(self, locked: list[dict[str, Any]]) -> CapturedStatement | None:
        """Work out what the statement has changed. Returns None if it has changed nothing but rows."""
        capture = self._capture
        after = PostgresSchema.read(self._db)
        comparison = SchemaComparison(without_others(self._db, self._before, after), after)
        if why := comparison.irreversible():
            raise Irreversible(why)
        may_destroy_rows = self._saved or self._statement.has("truncate")
        if may_destroy_rows and self._sees_too_little():
            raise Irreversible("it may destroy rows that this isolation level hides. Use READ COMMITTED for it.")
        sent = self._capture.sent(self._first_item)
        written = {each.table for each in sent}
        tables = []
        images = {}
        for old, new in comparison.tables:
            if change := self._reshaped(comparison, old, new, bool(old and old.oid in written)):
                tables.append(change)
            elif old and new:
                images[old.oid] = comparison.before.image(old.definition.name), after.image(new.definition.name)
        moved = {each["oid"] for each in locked} if self._statement.has("setval", "restart") else set()
        delta = comparison.delta(tables, self._positions, after.positions(self._db), moved)
        if not delta and not any(old and new and old.id != new.id for old, new in comparison.tables):
            return None
        # An extension's tables are not in our schema.
        others = {oid: both for oid, both in images_of(locked).items() if f"1259:{oid}" not in after.by_id}
        images |= others
        delta.tables.extend(capture.changes([each for each in sent if each.table in images], images))
        earlier = Delta(capture.changes(self._earlier, others | _images(self._before)))
        return CapturedStatement([each for each in (earlier, delta) if each], after)

    def _sees_too_little(self) -> bool:
        """Whether others have committed anything since the moment that this transaction is held to."""
        isolated = "current_setting('transaction_isolation') in ('repeatable read', 'serializable')"
        if not (moment := self._db.run(f"select pg_current_snapshot()::text where {isolated}")):
            return False
        numbers = (
            f"generate_series({moment.partition(':')[0]}, pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1)"
        )
        unseen = (
            f"not pg_visible_in_snapshot(x::text::xid8, '{moment}') and pg_xact_status(x::text::xid8) = 'committed'"
        )
        with connect(self._url, timeout=POOLER_TIMEOUT) as other:
            return bool(other.run(f"select 1 from {numbers} x where {unseen} limit 1"))

    def _reshaped(
        self, comparison: SchemaComparison, old: SchemaObject | None, new: SchemaObject | None, written: bool
    ) -> TableChange | None:
        was = self._saved.get(old.id) if old else None
        if old is None:
            assert new
            return comparison.whole(None, new, None, self._read(new.definition.name))
        added = comparison.added(old, new) if new and new.id == old.id else None
        rewritten = bool(new and comparison.rewritten(old, new))
        reads_the_same = added == [] and not rewritten and (was is None or not comparison.uses_changed_type(old))
        if new and reads_the_same:
            return None
        if new and added == [] and was is not None:
            now = self._read(new.definition.name)
            same = not any(each.count for each in self._capture.store.difference(was, now))
            return None if same and not written else comparison.whole(old, new, was, now)
        old_columns_are_untouched = (
            was is None and not written and not (rewritten and self._statement.words[0] != "alter")
        )
        if new and added and old_columns_are_untouched:
            image = comparison.before.image(old.definition.name)
            if not holds_values(self._db, new.definition.name, added):
                return TableChange(image, comparison.after.image(new.definition.name), "none")
            names = comparison.after.image(new.definition.name).names[: len(image.columns)]
            was = self._read(new.definition.name, row_of("t", names))
        if was is None:
            raise Irreversible(f"it destroys data of {old.definition.name} without naming that table.")
        return comparison.whole(old, new, was, self._read(new.definition.name) if new else None)

    def _at_risk(self) -> Iterator[SchemaObject]:
        statement, before = self._statement, self._before
        words = statement.words
        pairs = list(pairwise(words))
        of_a_table = words[:2] == ("alter", "table")
        harmless = _PROPERTIES if of_a_table else (*_PROPERTIES, "index", "trigger", "view", "policy", "rule")
        drops = any(word == "drop" and following not in harmless for word, following in pairs)
        retypes = words.count("alter") > of_a_table and statement.has("type", "expression")
        mixed = words[0] == "do" and ("alter", "table") in pairs and statement.has("update", "insert", "delete")
        rewrites = words[0] == "cluster" or (of_a_table and statement.has("logged", "unlogged"))
        may_destroy_rows = drops or mixed or rewrites or (retypes and ("add", "value") not in pairs)
        if not may_destroy_rows:
            return
        if of_a_table:
            words = (*words[:3], *takewhile(lambda word: word not in ("add", "drop", "alter"), words[3:]))

        def named(found: SchemaObject | None) -> bool:
            short = found.definition.short if found else None
            return bool(short and (short[1:-1].replace('""', '"') if short.startswith('"') else short) in words)

        in_schemas = {
            each.definition.name for each in before.of_kind("schema") if ("drop", "schema") in pairs and named(each)
        }
        by_type = statement.has("cascade", "value", "attribute") and words[1] != "table"
        for table in before.tables:
            types = (before.by_id.get(each.facts["uses"]) for each in before.columns(table.definition.name))
            uses = by_type and any(named(each) or (each and each.definition.schema in in_schemas) for each in types)
            in_named_schema = f".{table.definition.short}" not in statement.text or named(
                before.by_key.get(("schema", table.definition.schema or ""))
            )
            is_named = named(table) and in_named_schema
            if is_named or uses or table.definition.schema in in_schemas:
                yield table

    def _read(self, table: str, row: str = "row(t.*)") -> PostgresRows:
        self._size_left -= int(self._db.run(f"select pg_catalog.pg_table_size({literal(table)})") or 0)
        if self._size_left < -self._limit:  # The limit is for each of the two images.
            raise Irreversible(f"it needs a copy of {table}, beyond max_database_size ({size_text(self._limit)}).")
        return self._capture.store.read(self._db, table, row)


def images_of(locked: list[dict[str, Any]]) -> dict[int, tuple[TableImage, TableImage]]:
    return {
        each["oid"]: (image := TableImage(each["name"], tuple(map(tuple, each["columns"]))), image) for each in locked
    }


def _images(schema: PostgresSchema) -> dict[int, tuple[TableImage, TableImage]]:
    return {each.oid: (image := schema.image(each.definition.name), image) for each in schema.tables}


def without_others(db: QueryRunner, before: PostgresSchema, after: PostgresSchema) -> PostgresSchema:
    """The earlier schema, with what other sessions have committed since. That is no part of our change."""
    writers = {
        each.writer
        for id, each in after.by_id.items()
        if id not in before.by_id or before.by_id[id].writer != each.writer
    }
    if not writers:
        return before
    now = int(db.run("select pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())") or 0)
    # A row has only the lower half of its writer's number.
    whole = {now + (each - now + 2**31) % 2**32 - 2**31: each for each in writers}
    numbers = literal("{" + ",".join(map(str, whole)) + "}")
    found = db.rows(f"select x::text from unnest({numbers}::xid8[]) x where pg_xact_status(x) = 'committed'")
    theirs = {whole[int(each["x"])] for each in found}
    if not theirs:
        return before
    listed = {each[0]: each for each in before.listed}
    for each in after.listed:
        is_new_version = each[0] not in listed or listed[each[0]][-2] != each[-2]
        if each[-2] in theirs and is_new_version:
            listed[each[0]] = each
    return PostgresSchema(list(listed.values()))
