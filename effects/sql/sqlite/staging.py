"""Loading a change's rows into temporary tables, beside the database that is to be restored."""

from dataclasses import dataclass
from itertools import count

from takeback.effects.sql.sqlite.change import Copy, Edit, SqliteChange
from takeback.effects.sql.sqlite.query_runner import Handle, listed
from takeback.effects.sql.sqlite.rows import SqliteRows, SqliteRowStore, columns_for
from takeback.effects.sql.sqlite.schema import Shape


@dataclass(frozen=True)
class Pairs:
    """The SQL names for an edit's staged rows, in a table whose alias is `d`."""

    table: str
    key: list[str]
    old: list[str]
    new: list[str]
    had: str
    has: str


class StagingTables:
    def __init__(self, db: Handle, store: SqliteRowStore, change: SqliteChange) -> None:
        self.db = db
        self.store = store
        self._serial = count()
        self._tables: dict[tuple[Shape, SqliteRows, bool], str] = {}
        for edit in change.edits:
            names = [*edit.shape.slots("a"), *edit.shape.slots("b"), "in_a", "in_b"]
            self._load(edit, names)
        for rebuild in change.rebuilds:
            for copy in filter(None, (rebuild.before, rebuild.after)):
                self._load(copy, copy.shape.slots("f"))

    def pairs(self, edit: Edit) -> Pairs:
        old, new = "ba" if edit.backwards else "ab"
        slots = edit.shape.slots
        images = {"a": edit.first_image(slots("d.a"), slots("d.b")), "b": slots("d.b")}
        there = [f"d.in_{image}" if edit.varying is None else "1" for image in (old, new)]
        return Pairs(self.table(edit), slots("d.a"), images[old], images[new], *there)

    def table(self, part: Edit | Copy) -> str:
        return self._tables[part.shape, part.rows, isinstance(part, Edit)]

    def alias(self, part: Edit | Copy, table: str) -> None:
        self._tables[part.shape, part.rows, isinstance(part, Edit)] = table

    def new_table(self, shape: Shape, names: list[str]) -> str:
        name = f"takeback_stage_{next(self._serial)}"
        unique = "" if shape.by_rowid else f", UNIQUE ({listed(names[: shape.keys])})"
        self.db.run(f"CREATE TEMP TABLE {name} ({columns_for(names, shape.by_rowid)}{unique})")
        return f"temp.{name}"

    def clear(self) -> None:
        for number in range(next(self._serial)):
            self.db.run(f"DROP TABLE temp.takeback_stage_{number}")

    def _load(self, part: Edit | Copy, names: list[str]) -> None:
        self.alias(part, self.new_table(part.shape, names))
        self.store.load(self.db, part.rows, self.table(part), len(names))
