"""The step between two catalogues."""

from collections.abc import Iterator

from takeback.effects.sql.postgres.catalogue import SEQUENCES, Catalogue, Found, thing_of
from takeback.effects.sql.postgres.model import Position, Rows, Step, TableChange

Pair = tuple[Found | None, Found | None]


class Comparison:
    def __init__(self, before: Catalogue, after: Catalogue, same_oids: bool = True) -> None:
        self.before, self.after = before, after
        # One that was dropped and made again under its name counts as the same.
        self._partner = {id: after.by_id[id] for id in before.by_id if same_oids and id in after.by_id}
        taken = {each.id for each in self._partner.values()}
        for id, old in before.by_id.items():
            new = after.by_key.get(old.thing.key)
            if id not in self._partner and new and new.id not in taken:
                self._partner[id] = new
                taken.add(new.id)
        self.same_oids = same_oids
        self.pairs: list[Pair] = [(old, self._partner.get(id)) for id, old in before.by_id.items()]
        self.pairs += [(None, new) for id, new in after.by_id.items() if id not in taken]
        self.changed = [(old, new) for old, new in self.pairs if thing_of(old) != thing_of(new)]

    def of_kind(self, *kinds: str) -> Iterator[Pair]:
        return (pair for pair in self.pairs if any(each and each.thing.kind in kinds for each in pair))

    @property
    def tables(self) -> list[Pair]:
        return [pair for pair in self.of_kind("table") if any(each and each.facts["stored"] for each in pair)]

    @property
    def is_wipe(self) -> bool:
        """None of the tables has lasted."""
        old = self.before.tables
        return not self.same_oids or (bool(old) and not any(each.id in self.after.by_id for each in old))

    def irreversible(self) -> str | None:
        for pair in self.changed:
            for catalogue, found in zip((self.before, self.after), pair, strict=True):
                if found and found.thing.kind == "other":
                    return f"it changes {found.thing}, which takeback cannot put back."
                if found and found.facts.get("hasData") and pair[0]:
                    return f"it changes the {found.thing}, which has tables of its own."
                if found and catalogue.is_special(found.thing.table):
                    return f"it changes {found.thing.table}, which is partitioned, inherited, typed or foreign."
        return None

    def kept(self, old: Found, new: Found) -> tuple[tuple[int, int], ...]:
        """Where the columns of a table were, and where they are."""
        places = {each.id: at for at, each in enumerate(self.after.columns(new.thing.name))}
        partners = (self._partner.get(each.id) for each in self.before.columns(old.thing.name))
        return tuple((at, places[each.id]) for at, each in enumerate(partners) if each and each.id in places)

    def added(self, old: Found, new: Found) -> list[Found] | None:
        """The columns at a table's end that are new. None if the others are not the same, in the same order."""
        was, now = self.before.columns(old.thing.name), self.after.columns(new.thing.name)
        for one, other in zip(was, now, strict=False):
            same_type = one.facts["type"] == other.facts["type"] or (
                self.same_oids and one.facts["typeId"] == other.facts["typeId"]
            )
            if self._partner.get(one.id) is not other or not same_type:
                return None
        return now[len(was) :] if len(now) >= len(was) else None

    def rewritten(self, old: Found, new: Found) -> bool:
        """Its values may have changed with no trigger firing: a column was replaced, or converted."""
        moved = old.facts["file"] != new.facts["file"]
        columns = ((each, self._partner.get(each.id)) for each in self.before.columns(old.thing.name))
        return old.id != new.id or any(
            other is None or other.id != one.id or (moved and other.writer != one.writer) for one, other in columns
        )

    def uses_changed_type(self, table: Found) -> bool:
        """Or a generated column's expression has changed. Either changes how rows read."""
        changed = {old.id for old, _ in self.changed if old}
        return any(
            each.facts["uses"] in changed or self._is_computed_anew(each)
            for each in self.before.columns(table.thing.name)
        )

    def _is_computed_anew(self, column: Found) -> bool:
        now = self._partner.get(column.id)
        return bool(now and now.expression != column.expression)

    def whole(self, old: Found | None, new: Found | None, was: Rows | None, now: Rows | None) -> TableChange:
        one = self.before.side(old.thing.name, was) if old else None
        other = self.after.side(new.thing.name, now) if new else None
        return TableChange(one, other, "all", self.kept(old, new) if old and new else ())

    def step(
        self,
        tables: list[TableChange],
        was: dict[str, Position],
        now: dict[str, Position],
        moved: set[int] | None = None,
    ) -> Step:
        """`moved` has the oids of the sequences whose positions count, if not all do."""
        step = Step(tables, [(thing_of(old), thing_of(new)) for old, new in self.changed])
        for old, new in self.of_kind(*SEQUENCES):
            one = (old.thing.name, was[old.thing.name]) if old and old.thing.name in was else None
            other = (new.thing.name, now[new.thing.name]) if new and new.thing.name in now else None
            counts = moved is None or not (old and new) or old.id != new.id or new.oid in moved
            if counts and (one and one[1]) != (other and other[1]):
                step.sequences.append((one, other))
        return step
