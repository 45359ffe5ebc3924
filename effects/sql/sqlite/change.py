"""The stored form of a change to a SQLite database. It is stored, so its fields are fixed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from takeback.effects.sql.sqlite.rows import SqliteRows
from takeback.effects.sql.sqlite.schema import Counters, SchemaItem, Shape

T = TypeVar("T")


@dataclass(frozen=True)
class Edit:
    """Rows that changed in a table whose definition did not.

    Each holds the fields of one image, those of the other, and for each image whether the row was there.
    """

    shape: Shape
    rows: SqliteRows
    backwards: bool = False
    """The later image comes first."""
    varying: tuple[int, ...] | None = None
    """If rows were only updated, the fields that were set. The first image leaves the others out."""

    def first_image(self, first: Sequence[T], second: Sequence[T]) -> list[T]:
        kept = {*range(self.shape.keys), *(range(len(first)) if self.varying is None else self.varying)}
        return [own if place in kept else second[place] for place, own in enumerate(first)]

    def images(self, row: Sequence[T]) -> tuple[Sequence[T] | None, Sequence[T] | None]:
        """A stored row's fields before and after, where it was there."""
        first = row[: len(self.shape.fields)]
        second = row[len(self.shape.fields) : -2]
        one = self.first_image(first, second) if row[-2] else None
        other = second if row[-1] else None
        return (other, one) if self.backwards else (one, other)

    @property
    def width(self) -> int:
        return 2 * len(self.shape.fields) + 2


@dataclass(frozen=True)
class Copy:
    """A stored copy of a whole table."""

    shape: Shape
    sql: str
    rows: SqliteRows


@dataclass(frozen=True)
class TableRebuild:
    """A table that was created, dropped, renamed or altered."""

    before: Copy | None
    after: Copy | None
    indivisible: bool = False
    """It holds a virtual table's data, which is only valid as a whole."""


@dataclass(frozen=True)
class FileProperties:
    mode: int
    encoding: str
    wal: bool


@dataclass(frozen=True)
class DatabaseImage:
    """A database's state outside its tables, before or after a change. It holds only what differs between the two."""

    items: tuple[SchemaItem, ...] = ()
    counters: Counters = field(default_factory=dict)
    settings: dict[str, int] = field(default_factory=dict)
    order: tuple[str, ...] | None = None
    """The whole schema's, if that changed. A dump and the firing of triggers follow it."""
    file: FileProperties | None = None
    """If the other image has no file."""


@dataclass(frozen=True)
class SqliteChange:
    before: DatabaseImage = DatabaseImage()
    after: DatabaseImage = DatabaseImage()
    edits: tuple[Edit, ...] = ()
    rebuilds: tuple[TableRebuild, ...] = ()
    orphans: tuple[tuple[str, int | None], ...] | None = None
    """The rows that referred to a missing one before it, where that is known."""
    sound: bool = False
    """None of the rows that it changed was among those."""

    def __bool__(self) -> bool:
        return bool(self.edits or self.rebuilds) or self.before != self.after

    def inverse(self) -> "SqliteChange":
        return SqliteChange(
            self.after,
            self.before,
            tuple(replace(edit, backwards=not edit.backwards) for edit in self.edits),
            tuple(replace(each, before=each.after, after=each.before) for each in self.rebuilds),
        )
