"""What one action did to a database. It is stored, so its fields are fixed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from takeback.effects.sql.sqlite.rows import Rows
from takeback.effects.sql.sqlite.schema import Counters, Item, Shape

T = TypeVar("T")


@dataclass(frozen=True)
class Edit:
    """Rows that changed in a table whose definition did not.

    Each holds the fields on one side, those on the other, and for each side whether the row was there.
    """

    shape: Shape
    rows: Rows
    backwards: bool = False
    """The later side comes first."""
    varying: tuple[int, ...] | None = None
    """If rows were only updated, the fields that were set. The first side leaves the others out."""

    def first_side(self, first: Sequence[T], second: Sequence[T]) -> list[T]:
        kept = {*range(self.shape.keys), *(range(len(first)) if self.varying is None else self.varying)}
        return [own if place in kept else second[place] for place, own in enumerate(first)]

    def sides(self, row: Sequence[T]) -> tuple[Sequence[T] | None, Sequence[T] | None]:
        """A stored row's fields before and after, where it was there."""
        first, second = row[: len(self.shape.fields)], row[len(self.shape.fields) : -2]
        one, other = self.first_side(first, second) if row[-2] else None, second if row[-1] else None
        return (other, one) if self.backwards else (one, other)

    @property
    def width(self) -> int:
        return 2 * len(self.shape.fields) + 2


@dataclass(frozen=True)
class Copy:
    """A whole table."""

    shape: Shape
    sql: str
    rows: Rows


@dataclass(frozen=True)
class Rebuild:
    """A table that was created, dropped, renamed or altered."""

    before: Copy | None
    after: Copy | None
    indivisible: bool = False
    """It holds a virtual table's data, which is only valid as a whole."""


@dataclass(frozen=True)
class File:
    mode: int
    encoding: str
    wal: bool


@dataclass(frozen=True)
class Side:
    """Of what is not a table, only what differs from the other side."""

    items: tuple[Item, ...] = ()
    counters: Counters = field(default_factory=dict)
    settings: dict[str, int] = field(default_factory=dict)
    order: tuple[str, ...] | None = None
    """The whole schema's, if that changed. A dump and the firing of triggers follow it."""
    file: File | None = None
    """If the other side has none."""


@dataclass(frozen=True)
class Change:
    before: Side = Side()
    after: Side = Side()
    edits: tuple[Edit, ...] = ()
    rebuilds: tuple[Rebuild, ...] = ()
    orphans: tuple[tuple[str, int | None], ...] | None = None
    """The rows that referred to a missing one before it, where that is known."""
    sound: bool = False
    """None of the rows that it changed was among those."""

    def __bool__(self) -> bool:
        return bool(self.edits or self.rebuilds) or self.before != self.after

    def inverse(self) -> "Change":
        return Change(
            self.after,
            self.before,
            tuple(replace(edit, backwards=not edit.backwards) for edit in self.edits),
            tuple(replace(each, before=each.after, after=each.before) for each in self.rebuilds),
        )
