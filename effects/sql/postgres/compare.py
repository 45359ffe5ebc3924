"""Comparing two schemas, and making a delta of the difference."""

from collections.abc import Iterator

from takeback.effects.sql.postgres.model import Delta, Position, PostgresRows, TableChange
from takeback.effects.sql.postgres.schema import SEQUENCES, PostgresSchema, SchemaObject, definition_of

Pair = tuple[SchemaObject | None, SchemaObject | None]


class SchemaComparison:
    def __init__(self, before: PostgresSchema, after: PostgresSchema, same_oids: bool = True) -> None:
        self.before, self.after = before, after
        # One that was dropped and made again under its name counts as the same.
        self._partner = {id: after.by_id[id] for id in before.by_id if same_oids and id in after.by_id}
        taken = {each.id for each in self._partner.values()}
        for id, old in before.by_id.items():
            new = after.by_key.get(old.definition.key)
            if id not in self._partner and new and new.id not in taken:
                self._partner[id] = new
                taken.add(new.id)
        self.same_oids = same_oids
        self.pairs: list[Pair] = [(old, self._partner.get(id)) for id, old in before.by_id.items()]
        self.pairs += [(None, new) for id, new in after.by_id.items() if id not in taken]
        self.changed = [(old, new) for old, new in self.pairs if definition_of(old) != definition_of(new)]

    def of_kind(self, *kinds: str) -> Iterator[Pair]:
        return (pair for pair in self.pairs if any(each and each.definition.kind in kinds for each in pair))

    @property
    def tables(self) -> list[Pair]:
        return [pair for pair in self.of_kind("table") if any(each and each.facts["stored"] for each in pair)]

    @property
    def is_wipe(self) -> bool:
        """Whether none of the tables has lasted."""
        old = self.before.tables
        return not self.same_oids or (bool(old) and not any(each.id in self.after.by_id for each in old))

    def irreversible(self) -> str | None:
        for pair in self.changed:
            for schema, found in zip((self.before, self.after), pair, strict=True):
                if found and found.definition.kind == "other":
                    return f"it changes {found.definition}, which takeback cannot put back."
                if found and found.facts.get("hasData") and pair[0]:
                    return f"it changes the {found.definition}, which has tables of its own."
                if found and schema.is_special(found.definition.table):
                    return f"it changes {found.definition.table}, which is partitioned, inherited, typed or foreign."
        return None

    def kept(self, old: SchemaObject, new: SchemaObject) -> tuple[tuple[int, int], ...]:
        """Where the columns of a table were, and where they are."""
        places = {each.id: at for at, each in enumerate(self.after.columns(new.definition.name))}
        partners = (self._partner.get(each.id) for each in self.before.columns(old.definition.name))
        return tuple((at, places[each.id]) for at, each in enumerate(partners) if each and each.id in places)

    def added(self, old: SchemaObject, new: SchemaObject) -> list[SchemaObject] | None:
        """The columns at a table's end that are new. None if the others are not the same, in the same order."""
        was = self.before.columns(old.definition.name)
        now = self.after.columns(new.definition.name)
        for one, other in zip(was, now, strict=False):
            same_type = one.facts["type"] == other.facts["type"] or (
                self.same_oids and one.facts["typeId"] == other.facts["typeId"]
            )
            if self._partner.get(one.id) is not other or not same_type:
                return None
        return now[len(was) :] if len(now) >= len(was) else None

    def rewritten(self, old: SchemaObject, new: SchemaObject) -> bool:
        """Whether a table's values may have changed with no trigger firing: a column was replaced, or converted."""
        moved = old.facts["file"] != new.facts["file"]
        columns = ((each, self._partner.get(each.id)) for each in self.before.columns(old.definition.name))
        return old.id != new.id or any(
            other is None or other.id != one.id or (moved and other.writer != one.writer) for one, other in columns
        )

    def uses_changed_type(self, table: SchemaObject) -> bool:
        """Whether a column's type, or a generated column's expression, has changed. Either changes how rows read."""
        changed = {old.id for old, _ in self.changed if old}
        return any(
            each.facts["uses"] in changed or self._is_computed_anew(each)
            for each in self.before.columns(table.definition.name)
        )

    def _is_computed_anew(self, column: SchemaObject) -> bool:
        now = self._partner.get(column.id)
        return bool(now and now.expression != column.expression)

    def whole(
        self, old: SchemaObject | None, new: SchemaObject | None, was: PostgresRows | None, now: PostgresRows | None
    ) -> TableChange:
        one = self.before.image(old.definition.name, was) if old else None
        other = self.after.image(new.definition.name, now) if new else None
        return TableChange(one, other, "all", self.kept(old, new) if old and new else ())

    def delta(
        self,
        tables: list[TableChange],
        was: dict[str, Position],
        now: dict[str, Position],
        moved: set[int] | None = None,
    ) -> Delta:
        """Make the delta between the two schemas.

        `moved` has the oids of the sequences whose positions count, if not all do.
        """
        delta = Delta(tables, [(definition_of(old), definition_of(new)) for old, new in self.changed])
        for old, new in self.of_kind(*SEQUENCES):
            one = (old.definition.name, was[old.definition.name]) if old and old.definition.name in was else None
            other = (new.definition.name, now[new.definition.name]) if new and new.definition.name in now else None
            counts = moved is None or not (old and new) or old.id != new.id or new.oid in moved
            if counts and (one and one[1]) != (other and other[1]):
                delta.sequences.append((one, other))
        return delta
