"""The stored form of a change to a PostgreSQL database. Every name in it is quoted as SQL needs it."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

Position = tuple[int, bool]
"""A sequence's last value, and whether that has been handed out."""


@dataclass(frozen=True)
class PostgresRows:
    """A set of rows, in no order. Each is its record's text, such as `(1,"a b",)`, and ends with NUL."""

    count: int = 0
    size: int = 0
    text: str = ""
    chunks: tuple[str, ...] = ()
    """Blobs, in place of `text`."""


@dataclass(frozen=True)
class Definition:
    """An object of the schema, or one property of an object."""

    kind: str
    name: str
    create: str
    drop: str = ""
    table: str | None = None
    schema: str | None = None
    short: str | None = None
    """Its own part of the name, if it can be renamed."""

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.name

    def __str__(self) -> str:
        return self.name if self.kind == "other" else f"{self.kind} {self.name}"


@dataclass(frozen=True)
class TableImage:
    """A table's name, columns and rows, before or after a change."""

    name: str
    columns: tuple[tuple[str, str], ...]
    """Names and types."""
    rows: PostgresRows = PostgresRows()

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]


@dataclass(frozen=True)
class TableChange:
    old: TableImage | None
    new: TableImage | None
    holds: Literal["changed", "all", "none"] = "changed"
    """Which rows the images hold. With none, one has more columns at its end, which hold only their defaults."""
    kept: tuple[tuple[int, int], ...] = ()
    """With all rows: where each column that both images have is, in the old and in the new."""

    def flipped(self) -> Self:
        return replace(self, old=self.new, new=self.old, kept=tuple((new, old) for old, new in self.kept))


@dataclass(frozen=True)
class DumpPair:
    """The blobs with a tracked database's dump before and after a delta."""

    old: str
    new: str
    differ: bool = True
    needed: bool = True
    """The delta's definitions do not carry the change, or would do so slowly."""
    locales: tuple[str | None, str | None] | None = None
    """Where the database was made anew with another, or dropped."""
    unread: tuple[str, ...] = ()
    """Tables that changed, and whose earlier rows could not be read."""
    resting: tuple[tuple[str, Position], ...] = ()
    """The sequences of the tables that changed, where they did not move themselves."""
    views: tuple[tuple[str, str], ...] = ()
    """The materialized views, and what tells whether they have been refreshed."""
    stale: tuple[tuple[str, str], ...] = ()
    """Those that an earlier attempt could not refresh, and their files."""
    lost: tuple[tuple[str, str], ...] = ()
    """Parts that an earlier attempt found that nothing can put back, and why."""

    def flipped(self) -> Self:
        return replace(self, old=self.new, new=self.old, locales=self.locales and self.locales[::-1])


@dataclass(frozen=True)
class Delta:
    """A change to tables, definitions and sequences that is made at once. Each pair is the old and the new."""

    tables: list[TableChange] = field(default_factory=list)
    things: list[tuple[Definition | None, Definition | None]] = field(default_factory=list)
    """The definitions, under their stored name."""
    sequences: list[tuple[tuple[str, Position] | None, tuple[str, Position] | None]] = field(default_factory=list)
    dumps: DumpPair | None = None
    missed: tuple[str, ...] = ()
    """Once it has been made: each part that could not be, and why."""
    displaced: tuple[str, ...] = ()
    """And the objects of others that force has dropped or changed."""
    rest: "Delta | None" = None
    """The delta that would make what was missed."""

    def __bool__(self) -> bool:
        in_dumps = self.dumps and (self.dumps.differ or self.dumps.unread or self.dumps.stale or self.dumps.lost)
        return bool(self.tables or self.things or self.sequences or in_dumps)

    def flipped(self) -> "Delta":
        return Delta(
            [each.flipped() for each in self.tables],
            [(new, old) for old, new in self.things],
            [(new, old) for old, new in self.sequences],
            self.dumps and self.dumps.flipped(),
        )


def inverse(deltas: list[Delta]) -> list[Delta]:
    return [delta.flipped() for delta in reversed(deltas)]
