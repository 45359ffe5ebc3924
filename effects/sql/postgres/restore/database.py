"""Making a step: compare, change, and read back. It runs in the caller's transaction, which a failure must end."""

from dataclasses import replace

import psycopg
from psycopg import errors

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.catalogue import Catalogue, Found, Key, thing_of
from takeback.effects.sql.postgres.dump import reader
from takeback.effects.sql.postgres.dump.entries import Dump
from takeback.effects.sql.postgres.dump.printed_sql import as_written, same_sql
from takeback.effects.sql.postgres.model import Step, TableChange, Thing
from takeback.effects.sql.postgres.renames import rename
from takeback.effects.sql.postgres.restore import domain_checks, materialized_views, sequences
from takeback.effects.sql.postgres.restore.missed_parts import Missed, is_refusal
from takeback.effects.sql.postgres.restore.rebuild import Rebuild
from takeback.effects.sql.postgres.restore.reshape import Filling, Reshaper
from takeback.effects.sql.postgres.restore.row_exchange import into
from takeback.effects.sql.postgres.restore.rows import RowRestorer
from takeback.effects.sql.postgres.rows import Shelf
from takeback.effects.sql.postgres.wire import OwnWire

BEFORE_ROWS = (
    *("schema", "extension", "type", "domain", "sequence", "routine", "table", "column", "default of"),
    *("not null of", "identity"),
)
AFTER_ROWS = (
    *("constraint", "view", "materialized view", "index", "foreign key", "trigger", "rule", "policy", "statistics"),
    *("options of", "setting", "owner of", "column of sequence", "logging of", "privileges of", "comment on"),
)
_RANK = {kind: rank for rank, kind in enumerate((*BEFORE_ROWS, *AFTER_ROWS))}
_IN_THE_WAY_OF_ROWS = ("constraint", "foreign key", "index", "trigger", "rule")
_GONE_ALREADY = (errors.UndefinedTable, errors.UndefinedColumn, errors.UndefinedObject, errors.InvalidSchemaName)


def apply(wire: OwnWire, shelf: Shelf, step: Step, force: bool) -> Step:
    """Returns what was in fact done, which has others' rows where `force` replaced them.

    A transaction's step is made whole or not at all. Of a tracked database's, each part that can be made is.
    """
    if step.dumps is None:
        return _by_catalogue(wire, shelf, step, force)
    return materialized_views.around(wire, step, lambda: _as_far_as_possible(wire, shelf, step, force))


def _as_far_as_possible(wire: OwnWire, shelf: Shelf, step: Step, force: bool) -> Step:
    assert step.dumps
    if force and step.dumps.resting:  # In a found database, a sequence's move by itself is no action, and may be since.
        step = replace(step, sequences=[*step.sequences, *((each, each) for each in step.dumps.resting)])
    assert step.dumps
    only_rows = not (step.things or step.dumps.differ)
    if not (step.dumps.needed or step.dumps.unread):
        try:
            with wire.savepoint():
                done = _by_catalogue(wire, shelf, step, force) if only_rows else _checked(wire, shelf, step, force)
                return replace(done, dumps=done.dumps or step.dumps)
        except Stuck:
            if only_rows:
                raise
        except psycopg.Error as error:
            if not is_refusal(error):
                raise
    missed = Missed()
    if (rebuild := Rebuild(wire, shelf, step, force, missed)).has_schema:
        return rebuild.run()
    done = _Migration(wire, shelf, _for_the_catalogue(step, missed), force, missed).run()
    others = Rebuild(wire, shelf, Step(dumps=step.dumps), force, missed).run()
    return replace(done, dumps=others.dumps, missed=others.missed, rest=others.rest)


def _by_catalogue(wire: OwnWire, shelf: Shelf, step: Step, force: bool) -> Step:
    if step.things or step.sequences or any(each.holds != "changed" for each in step.tables):
        return _Migration(wire, shelf, step, force).run()
    return Step(RowRestorer(wire, shelf, force).apply(step.tables))


def _checked(wire: OwnWire, shelf: Shelf, step: Step, force: bool) -> Step:
    """`pg_dump` is the judge of whether the catalogue has carried all of it."""
    assert step.dumps
    expected, wanted = Dump.load(shelf, step.dumps.old), Dump.load(shelf, step.dumps.new)
    before = reader.read(wire, shelf, Catalogue.read(wire), expected)
    done = _by_catalogue(wire, shelf, step, force)
    after = reader.read(wire, shelf, Catalogue.read(wire), before)
    can_judge = all(each.complete and each.server == after.server for each in (expected, wanted, before, after))
    if can_judge and not set(after.differences(wanted)) <= set(before.differences(expected)):
        raise Stuck("The schema would not be as it was.")
    return replace(done, dumps=replace(step.dumps, old=before.store(shelf), new=after.store(shelf)))


def _for_the_catalogue(step: Step, missed: Missed) -> Step:
    """What of it can be made without `pg_dump`. Large objects are entries of the dumps even then."""
    unread, things = step.dumps.unread if step.dumps else (), []
    for old, new in step.things:
        thing = new or old
        assert thing
        if thing.kind != "other" and not (old and old.table in unread):
            things.append((old, new))
        elif not thing.name.startswith("large object "):
            missed.add_for_good(_name(thing), "there was no pg_dump")
    return replace(step, things=things)


def _name(thing: Thing) -> str:
    return str(thing).removeprefix("the ")


def alike(one: Thing | None, other: Thing | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind == "not null of" and not (one.short and other.short):
        return True  # It has no name before PostgreSQL 18, nor in what 0.3.0 stored.
    return same_sql(one.create, other.create)


class _Migration:
    """It drops what differs, with all that depends on it, and then makes whatever is missing."""

    def __init__(self, wire: OwnWire, shelf: Shelf, step: Step, force: bool, missed: Missed | None = None) -> None:
        """With `missed`, a part of the step that cannot be made is named there, and stops no other."""
        self._wire, self._shelf, self._step, self._force, self._missed = wire, shelf, step, force, missed
        self._fillings: dict[str, Filling] = {}
        self._target: dict[Key, Thing] = {}
        self._order: dict[str, list[str]] = {}

    def run(self) -> Step:
        wire, step = self._wire, self._step
        for change in step.tables:
            if change.holds != "changed" and change.old:
                self._unless_gone(f"LOCK TABLE ONLY {change.old.name}")
        live = Catalogue.read(wire)
        pairs = self._compare(live)
        reshaped = [self._plan(live, each) for each in step.tables if each.holds != "changed"]
        things = [(thing_of(old), new) for old, new in pairs if old or new]
        there_before = set(live.by_id)
        if rename(wire, live, [(old, new) for old, new in pairs if old]):
            live = Catalogue.read(wire)
        replaced = {old.id for old, _ in pairs if old}
        self._target = {each.thing.key: each.thing for each in live.by_id.values() if each.id not in replaced}
        for _, new in pairs:
            if new and new.key in self._target and live.by_key[new.key].id in there_before:
                raise Stuck(f"Someone else has made the {new} since.")
        self._target |= {new.key: new for _, new in pairs if new}
        self._target = {key: each for key, each in self._target.items() if not self._is_missed(each)}
        positions = live.positions(wire)

        left = self._clear(live, {old.id for old, new in pairs if old and not new})
        for name in self._fillings:
            if ("table", name) in left:
                wire.run(f"TRUNCATE ONLY {name}")
        missing = [each for key, each in self._target.items() if not alike(each, left.get(key))]
        later = self._create([each for each in missing if each.kind in BEFORE_ROWS], insist=False)
        with domain_checks.set_aside(wire):
            for filling in self._fillings.values():
                self._fill(filling)
        changed = [each for each in step.tables if each.holds == "changed"]
        if self._missed is None:
            changed = RowRestorer(wire, self._shelf, self._force).apply(changed)
        else:
            changed = self._missed.restore_rows(wire, self._shelf, changed, self._force)
        self._create([*later, *(each for each in missing if each.kind not in BEFORE_ROWS)], insist=True)
        sequences.place(wire, step, self._read_back(), positions, self._force, self._missed)
        things = [(old, new if new and new.key in self._target else None) for old, new in things]
        things = [pair for pair in things if any(pair)]
        return Step([*map(self._as_filled, reshaped), *changed], things, step.sequences)

    def _compare(self, live: Catalogue) -> list[tuple[Found | None, Thing | None]]:
        pairs = []
        expected = {old.key for old, _ in self._step.things if old}
        for old, new in self._step.things:
            subject = old or new
            assert subject
            found = live.by_key.get(subject.key) if old or subject.key not in expected else None
            if not alike(old, thing_of(found)):
                verb = "made" if old is None else "changed" if found else "dropped or renamed"
                if subject.kind in ("table", "column"):
                    raise Stuck(f"Someone else has {verb} the {subject} since.")
                if not self._force:
                    raise Stuck(f"Someone else has {verb} the {subject} since. --force overrides that.")
            pairs.append((found, new))
        return pairs

    def _plan(self, live: Catalogue, change: TableChange) -> TableChange:
        done, filling = Reshaper(self._wire, self._shelf, live, self._force).plan(change)
        if filling:
            self._fillings[filling.side.name] = filling
        if done.new:
            self._order[done.new.name] = done.new.names
        return done

    def _as_filled(self, change: TableChange) -> TableChange:
        filling = change.new and self._fillings.get(change.new.name)
        if change.new and filling and filling.merged:
            return replace(change, new=replace(change.new, rows=self._shelf.read(self._wire, change.new.name)))
        return change

    def _clear(self, live: Catalogue, unwanted: set[str]) -> dict[Key, Thing]:
        """Returns what is left. A table that loses a column which it is to keep has its rows put aside first."""
        doomed = {
            key
            for key, each in live.by_key.items()
            if each.id in unwanted or not (alike(each.thing, self._target.get(key)) or self._is_missed(each.thing))
        }
        while True:
            for name, filling in self._fillings.items():
                doomed |= {each.thing.key for each in live.parts(name, *_IN_THE_WAY_OF_ROWS)}
                # A column can only be added at the end, so those after it are made anew too.
                misplaced = False
                for at, column in enumerate(live.columns(name)):
                    misplaced |= column.thing.key in doomed or filling.side.names[at : at + 1] != [column.thing.short]
                    doomed |= {column.thing.key} if misplaced else set()
            if not doomed:
                return live.things
            self._wire.run("savepoint clearing")
            self._drop([live.by_key[key].thing for key in doomed])
            left = Catalogue.read(self._wire).things
            lost = [each.thing for each in live.of_kind("column") if each.thing.key not in left]
            lost = [each for each in lost if each.key in self._target]
            unsaved = {str(each.table) for each in lost} - set(self._fillings)
            if not unsaved and all(each.key in doomed for each in lost):
                self._wire.run("release clearing")
                return left
            self._wire.run("rollback to clearing; release clearing")
            doomed |= {each.key for each in lost}
            for table in unsaved:
                self._put_aside(live, table)

    def _put_aside(self, live: Catalogue, table: str) -> None:
        if ("table", table) not in self._target:
            raise Stuck(f"Someone else has added a column to {table} since, and that table would go.")
        if live.is_special(table) or table in self._order:
            raise Stuck(f"The table {table} would have to be rebuilt, and cannot be.")
        self._wire.run(f"LOCK TABLE ONLY {table}")
        self._fillings[table] = Filling(live.side(table, self._shelf.read(self._wire, table)))
        self._order[table] = self._fillings[table].side.names

    def _drop(self, things: list[Thing]) -> None:
        going = {each.name for each in things if each.kind == "table"}
        for thing in sorted(things, key=lambda each: (-_RANK.get(each.kind, 0), each.name)):
            # A column's NOT NULL may be held by a primary key or an identity, which both go before it.
            if thing.drop and (thing.kind == "table" or thing.table not in going):
                self._unless_gone(thing.drop)

    def _unless_gone(self, statement: str) -> None:
        try:
            with self._wire.savepoint():
                self._wire.run(statement)
        except _GONE_ALREADY:
            pass

    def _create(self, things: list[Thing], insist: bool) -> list[Thing]:
        """What fails is tried again for as long as anything succeeds, which finds an order. Returns the rest."""

        def place(thing: Thing) -> tuple[int, int]:
            order = self._order.get(thing.table or "", [])
            return _RANK.get(thing.kind, 0), order.index(thing.short) if thing.short in order else 0

        waiting = sorted(things, key=place)
        failures: dict[Thing, str] = {}
        while waiting:
            failures, held_up = {}, set()
            for thing in waiting:
                if thing.kind == "other":
                    raise Stuck(f"That would remove {thing}, which takeback cannot put back.")
                try:
                    if thing.kind == "column" and thing.table in held_up:
                        failures[thing] = "It waits for another column."
                    else:
                        with self._wire.savepoint():
                            self._wire.run(self._statement(thing))
                except (errors.LockNotAvailable, errors.DeadlockDetected):
                    raise
                except psycopg.DatabaseError as error:
                    failures[thing] = message_of(error)
                    held_up |= {thing.table} if thing.kind == "column" else set()
            if len(failures) == len(waiting):
                break
            waiting = list(failures)
        for thing, why in failures.items():
            if insist or thing.kind in ("table", "column", "type"):
                ours = any(thing == new for _, new in self._step.things)
                if insist and ours and self._missed is not None:
                    self._missed.add_for_good(str(thing), why)
                    del self._target[thing.key]
                    continue
                raise Stuck(f"The {thing} {'cannot be put back' if ours else 'would be lost'}: {why}")
        return list(failures)

    def _statement(self, thing: Thing) -> str:
        statement = thing.create
        default = self._target.get(("default of", thing.name))
        if thing.kind == "column" and thing.table not in self._fillings and default:
            statement += default.create.removeprefix(f"ALTER TABLE {thing.table} ALTER {thing.short} SET")
        if thing.kind in ("routine", "comment on"):
            return statement
        return as_written(statement)

    def _fill(self, filling: Filling) -> None:
        side = filling.side
        stored = [name for name in side.names if not self._is_generated(side.name, name)]
        fields = ", ".join(f"{name} text" for name in side.names)
        for rows, names in ((side.rows, stored), (filling.theirs, [each for each in stored if each in filling.given])):
            if rows and rows.count:
                # By way of text, because a column that has no value yet may be of a domain that forbids NULL.
                self._wire.run(f"create table pg_temp.takeback_shape ({fields})")
                self._wire.run("create table pg_temp.takeback_rows (r pg_temp.takeback_shape)")
                self._wire.load("pg_temp.takeback_rows", self._shelf.chunks(rows))
                values = ", ".join(f"(r).{name}::{dict(side.columns)[name]}" for name in names)
                self._wire.run(
                    f"insert into {side.name} {into(names)} select {values} from pg_temp.takeback_rows;"
                    "drop table pg_temp.takeback_rows, pg_temp.takeback_shape"
                )

    def _is_generated(self, table: str, column: str) -> bool:
        return self._target["column", f"{table}.{column}"].create.endswith((") STORED", ") VIRTUAL"))

    def _read_back(self) -> Catalogue:
        now = Catalogue.read(self._wire)
        if self._differences(now):
            # New objects come with properties of their own: default privileges, or an extension's comment.
            wrong = [key for key in self._differences(now) if key[0] in ("privileges of", "comment on")]
            self._drop([now.by_key[key].thing for key in wrong if key in now.by_key])
            self._create([self._target[key] for key in wrong if key in self._target], insist=True)
            now = Catalogue.read(self._wire)
        ours = {each.key for pair in self._step.things for each in pair if each}
        for kind, name in self._differences(now):
            if self._missed is not None and (kind, name) in ours and kind not in ("table", "column"):
                self._missed.add_for_good(f"{kind} {name}", "it does not come out as it was")
                continue
            raise Stuck(f"The {kind} {name} would not be as it was, so nothing was changed.")
        for table, names in self._order.items():
            if [each for each in now.side(table).names if each in names] != names:
                raise Stuck(f"The columns of {table} would not be in their order, so nothing was changed.")
        return now

    def _differences(self, now: Catalogue) -> list[Key]:
        things = now.things
        keys = {*self._target, *(key for key, each in things.items() if not self._is_missed(each))}
        return sorted(key for key in keys if not alike(things.get(key), self._target.get(key)))

    def _is_missed(self, thing: Thing) -> bool:
        return self._missed is not None and _name(thing) in self._missed
