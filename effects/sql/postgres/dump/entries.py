"""A dump as entries that can be compared and made: all that `pg_dump` knows, except for the tables' rows."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from takeback.effects.sql.postgres.dump.printed_sql import identifier, same_sql
from takeback.effects.sql.postgres.model import Delta
from takeback.effects.sql.postgres.query_runner import literal
from takeback.effects.sql.postgres.rows import PostgresRowStore

BEFORE_ROWS, ROWS, AFTER_ROWS, PRIVILEGES, LAST = range(5)
OF_THE_DATABASE = ("DATABASE", "DATABASE OWNER", "DATABASE PROPERTY", "DATABASE SETTING")
OF_EXTENSIONS = ("EXTENSION DATA", "EXTENSION SEQUENCE")
WITH_DATA = ("LARGE OBJECT", *OF_EXTENSIONS)
NOT_OF_THE_SCHEMA = (*OF_THE_DATABASE, *WITH_DATA)


@dataclass(frozen=True)
class DumpEntry:
    key: str
    kind: str
    """As `pg_restore --list` has it, or one of `NOT_OF_THE_SCHEMA`."""
    name: str
    """For a person."""
    create: str
    drop: str = ""
    """Empty if it only goes together with what it `needs`."""
    stage: int = BEFORE_ROWS
    """When it is made, relative to the rows. This stored name has nothing to do with a long revert's stages."""
    needs: list[str] = field(default_factory=list)
    owner: str = ""
    subject: str = ""
    """As `ALTER` names it, if it has an owner of its own."""
    tablespace: str = ""
    access_method: str = ""
    table: str = ""
    """Its name in `PostgresSchema`, if it is a table."""
    columns: list[str] = field(default_factory=list)
    """Of a table that inherits, defined in their order, which its statement does not tell."""
    digest: str = ""
    data: list[str] = field(default_factory=list)
    """Blobs, which `digest` stands for."""

    @property
    def give(self) -> str:
        """The statement that gives it its owner."""
        return f"ALTER {self.subject} OWNER TO {identifier(self.owner)};" if self.subject else ""

    @property
    def settings(self) -> str:
        """The statements that decide where and how it is stored."""
        method = f"SET LOCAL default_table_access_method = {literal(self.access_method)};" * bool(self.access_method)
        return f"SET LOCAL default_tablespace = {literal(self.tablespace)};{method}"

    @property
    def shown(self) -> str:
        """Its statement, or only its name where that may be secret.

        Settings and foreign servers' options often hold passwords.
        """
        is_private = self.kind in ("DATABASE SETTING", "USER MAPPING", "SUBSCRIPTION", "SERVER", *WITH_DATA)
        return self.name if is_private else re.sub("^(?=ENCODING)", "DATABASE ", self.create.strip())


def same_but_for_owner(one: DumpEntry, other: DumpEntry) -> bool:
    places = ((each.tablespace, each.access_method, each.digest, each.columns) for each in (one, other))
    return next(places) == next(places) and same_sql(one.create, other.create)


def same(one: DumpEntry | None, other: DumpEntry | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_but_for_owner(one, other) and one.give == other.give


@dataclass
class Dump:
    server: int
    """Its major version. Another one prints the same objects differently."""
    complete: bool
    """Without `pg_dump`, it has only what is `NOT_OF_THE_SCHEMA`."""
    listed: list[DumpEntry]
    problem: str = ""
    """Why `pg_dump` has just failed. It is not stored."""

    @cached_property
    def entries(self) -> dict[str, DumpEntry]:
        """The entries by key, in an order in which they can be made."""
        return {each.key: each for each in sorted(self.listed, key=lambda each: each.stage)}

    @property
    def locale(self) -> str | None:
        """The options of CREATE DATABASE. None if the database is not there."""
        return self.entries["DATABASE"].create if "DATABASE" in self.entries else None

    def without_schema(self) -> "Dump":
        return Dump(self.server, False, [each for each in self.listed if each.kind in NOT_OF_THE_SCHEMA])

    def differences(self, other: "Dump") -> list[str]:
        keys = {**self.entries, **other.entries}
        return [key for key in keys if not same(self.entries.get(key), other.entries.get(key))]

    def save(self, store: PostgresRowStore) -> str:
        return store.blobs.put_json([self.server, self.complete, [vars(each) for each in self.listed]])

    @classmethod
    def load(cls, store: PostgresRowStore, ref: str) -> "Dump":
        server, complete, listed = store.blobs.get_json(ref)
        return cls(server, complete, [DumpEntry(**each) for each in listed])


def differences(store: PostgresRowStore, delta: Delta) -> list[tuple[DumpEntry | None, DumpEntry | None]]:
    if not (delta.dumps and delta.dumps.differ):
        return []
    old, new = Dump.load(store, delta.dumps.old), Dump.load(store, delta.dumps.new)
    return [(old.entries.get(key), new.entries.get(key)) for key in old.differences(new)]
