"""Making and dropping the entries of a dump, each by itself."""

import re
from base64 import b64encode

import psycopg

from takeback.effects.sql.postgres import copy_format
from takeback.effects.sql.postgres.dump.entries import DumpEntry
from takeback.effects.sql.postgres.dump.extra_entries import UNREADABLE
from takeback.effects.sql.postgres.dump.printed_sql import as_written, split
from takeback.effects.sql.postgres.query_runner import OwnRunner, literal
from takeback.effects.sql.postgres.restore.missed_parts import attempt, is_refusal
from takeback.effects.sql.postgres.rows import CHUNK, PostgresRowStore

WITH_EXPRESSIONS = (
    *("TABLE", "FOREIGN TABLE", "VIEW", "MATERIALIZED VIEW", "DOMAIN", "DEFAULT", "CONSTRAINT", "CHECK CONSTRAINT"),
    *("INDEX", "RULE", "POLICY", "TRIGGER", "STATISTICS", "PUBLICATION TABLE"),
)
_BATCH = 50
_GRANTS = ("ACL", "DEFAULT ACL", "DATABASE PROPERTY")
_CASCADES = re.compile(r"DROP (?!USER MAPPING )|ALTER .* DROP CONSTRAINT ", re.DOTALL)
_COLUMNS = """select json_agg(quote_ident(attname) order by attnum) from pg_attribute
  where attrelid = {}::regclass and attnum > 0 and not attisdropped"""


class EntryMaker:
    def __init__(self, db: OwnRunner, store: PostgresRowStore) -> None:
        self._db, self._store = db, store
        self.role, self._path = db.json("select json_build_array(current_user, current_setting('search_path'))")
        self.refusals: dict[str, psycopg.Error] = {}
        """The last for each entry, by its key."""
        self.made: set[str] = set()
        self._not_given: list[DumpEntry] = []
        db.run("set local search_path = ''")

    def finish(self) -> None:
        for entry in self._not_given:  # An owner needs privileges on the schema, which are granted last.
            self._try(entry, entry.give)
        self._db.run(
            self.usual_path + "set local default_tablespace = ''; set local default_table_access_method to default"
        )

    @property
    def usual_path(self) -> str:
        """The statement that restores the search path, for the user's functions, which may leave schemas out."""
        return f"select pg_catalog.set_config('search_path', {literal(self._path)}, true);"

    def drop(self, entry: DumpEntry) -> bool:
        cascades = _CASCADES.match(entry.drop)
        return self._try(entry, re.sub(r"( CASCADE)?;\s*$", " CASCADE", entry.drop) if cascades else entry.drop)

    def give(self, entry: DumpEntry) -> None:
        self._not_given += [] if self._try(entry, entry.give) else [entry]

    def make_all(self, entries: list[DumpEntry]) -> list[DumpEntry]:
        """Make these entries, and return the ones that failed.

        What fails is tried again for as long as anything succeeds.
        """
        batches = (entries[at : at + _BATCH] for at in range(0, len(entries), _BATCH))
        entries = [each for batch in batches if not self._make_at_once(batch) for each in batch if not self.make(each)]
        while len(failed := [each for each in entries if not self.make(each)]) < len(entries):
            entries = failed
        return failed

    def _make_at_once(self, entries: list[DumpEntry]) -> bool:
        """Try to make a batch in one round trip, which works where nothing is in the way."""
        if any(each.digest or each.columns for each in entries):
            return False
        statements = (each.settings + _as_written(each) + each.give * (each.owner != self.role) for each in entries)
        if attempt(self._db, "\n".join(statements)):
            return False
        self.made |= {each.key for each in entries}
        return True

    def make(self, entry: DumpEntry) -> bool:
        """Make one entry, and return whether that worked.

        One that lacks only its owner, its tablespace or a grant counts as made.
        """
        self.refusals.pop(entry.key, None)
        create = _as_written(entry)
        if entry.digest:
            made = entry.digest != UNREADABLE and self._make_with_data(entry)
        elif entry.kind in _GRANTS and "SET SESSION AUTHORIZATION" not in create:
            made = sum(self._try(entry, each) for each in split(create)) > 0
        elif entry.columns and self._make_in_order(entry, create):
            made = True
        else:
            made = self._try(entry, entry.settings + create) or self._make_otherwise(entry, create)
        if made and entry.subject and entry.owner != self.role:
            self.give(entry)
        self.made |= {entry.key} if made else set()
        return made

    def _make_in_order(self, entry: DumpEntry, create: str) -> bool:
        """Make a table that inherits, with its columns in their order.

        A table takes its first parent's columns first, so for a moment it has a parent that has them all.
        """
        with self._db.savepoint(keep=False):
            names = [] if attempt(self._db, create) else self._db.json(_COLUMNS.format(literal(entry.table)))
        columns = {name: each for each in entry.columns for name in names or () if each.startswith(f"{name} ")}
        if list(columns) == [name for name in names or () if name in columns]:
            return False
        parent = re.sub(r"""\.(?:"(?:[^"]|"")*"|\w+)$""", ".takeback_order", entry.table)
        first = f"CREATE TABLE {parent} ({', '.join(columns.values())})"
        create = create.replace("\n)\nINHERITS (", f"\n)\nINHERITS ({parent}, ", 1)
        last = f"ALTER TABLE {entry.table} NO INHERIT {parent}; DROP TABLE {parent}"
        return not attempt(self._db, f"{entry.settings}{first}; {create}; {last}")

    def _make_otherwise(self, entry: DumpEntry, create: str) -> bool:
        if entry.kind == "EXTENSION":
            return not attempt(self._db, create.rpartition(" VERSION ")[0])
        if entry.tablespace and not attempt(self._db, f"set local default_tablespace = ''; {create}"):
            return True
        again = f"{entry.settings}{self.usual_path}{create}; set local search_path = ''"
        return entry.kind in (*WITH_EXPRESSIONS, "MATERIALIZED VIEW DATA") and not attempt(self._db, again)

    def _make_with_data(self, entry: DumpEntry) -> bool:
        first, *others = split(entry.create)
        chunks = (self._store.blobs.get(bytes.fromhex(each)) for each in entry.data)
        try:
            with self._db.savepoint():
                oid = self._db.run(first)
                if entry.kind == "EXTENSION DATA":
                    copy_format.send(self._db, others.pop(), chunks)
                for at, chunk in enumerate(chunks):
                    self._db.run(f"select lo_put({oid}, {at * CHUNK}, decode('{b64encode(chunk).decode()}', 'base64'))")
        except psycopg.Error as error:
            if not is_refusal(error):
                raise
            self.refusals[entry.key] = error
            return False
        for each in others:
            self._try(entry, each)
        return True

    def _try(self, entry: DumpEntry, statements: str) -> bool:
        if refusal := attempt(self._db, statements):
            self.refusals[entry.key] = refusal
        return refusal is None


def _as_written(entry: DumpEntry) -> str:
    return as_written(entry.create) if entry.kind in WITH_EXPRESSIONS else entry.create
