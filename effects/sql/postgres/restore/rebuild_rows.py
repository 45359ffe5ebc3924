"""The rows of the tables that a rebuild drops or makes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import psycopg

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres import copy_format
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.catalogue import Catalogue
from takeback.effects.sql.postgres.model import Rows, Side, Step, TableChange
from takeback.effects.sql.postgres.restore import domain_checks
from takeback.effects.sql.postgres.restore.missed_parts import Missed, attempt, is_refusal
from takeback.effects.sql.postgres.restore.reshape import Filling, Reshaper
from takeback.effects.sql.postgres.restore.rows import FORCE
from takeback.effects.sql.postgres.rows import Shelf, fields_of
from takeback.effects.sql.postgres.wire import OwnWire, literal


class Refill:
    def __init__(self, wire: OwnWire, shelf: Shelf, live: Catalogue, step: Step, force: bool) -> None:
        self._wire, self._shelf, self._live, self._force = wire, shelf, live, force
        self._by_old = {each.old.name: each for each in (*_renamed(live, step), *step.tables) if each.old}
        self._by_new = {each.new.name: each for each in step.tables if each.new}
        self._saved: dict[str, tuple[TableChange, Filling | None]] = {}
        self._in_place: dict[str, TableChange] = {}
        self._done: list[TableChange] = []
        self._to_read: list[TableChange] = []
        self._has_moved_rows = False

    def put_aside(self, table: str) -> psycopg.Error | None:
        """Before it is dropped. Returns why it may not be."""
        if table in self._saved:
            return None
        if refusal := attempt(self._wire, f"LOCK TABLE ONLY {table}"):
            return refusal
        try:
            with self._wire.savepoint(keep=False):
                if self._wire.run(f"select 1 where row_security_active({literal(table)})"):
                    self._wire.run(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY")
                self._saved[table] = self._plan(table)
        except psycopg.errors.InsufficientPrivilege as error:
            return error
        return None

    def _plan(self, table: str) -> tuple[TableChange, Filling | None]:
        """What is then in fact done, and what the table that takes its place is filled with."""
        change, live = self._by_old.get(table), self._live.side(table)
        if change and change.old and change.holds == "all" and sorted(change.old.columns) == sorted(live.columns):
            return Reshaper(self._wire, self._shelf, self._live, self._force).plan(change)
        live = replace(live, rows=self._shelf.read(self._wire, table))
        if change and change.holds == "changed":
            return self._with_changed_rows(live, change)
        if not (change := change or self._by_new.get(table)):
            return TableChange(live, live, "all"), Filling(live, merged=True)
        if change.old and change.old.name != table:  # Another table is to have its name.
            change = TableChange(None, None)
        if self._shelf.difference(live.rows, change.new.rows if change.new else Rows())[0].count:
            self._conflict(f"Someone else has made or changed the table {table} since, and it has rows.")
        return TableChange(live, change.new, "all"), Filling(change.new) if change.new else None

    def _with_changed_rows(self, live: Side, change: TableChange) -> tuple[TableChange, Filling]:
        old, new = change.old, change.new
        assert old and new
        if live.columns != old.columns:
            names = dict(zip(old.names, new.names, strict=True))
            side = Side(new.name, tuple((names.get(name, name), type) for name, type in live.columns), live.rows)
            self._in_place[live.name] = change
            return TableChange(live, side, "all"), Filling(side, merged=True)
        if not (old.rows.count or new.rows.count):
            return change, Filling(replace(new, rows=live.rows), merged=True)
        absent, others = self._shelf.difference(old.rows, live.rows)
        if absent.count:
            self._conflict(f"Someone else has changed or deleted rows of {old.name} since.")
        if self._force and (key := [old.names.index(name) for name in self._live.primary_key(old.name)]):

            def key_of(row: bytes) -> tuple[str | None, ...]:
                fields = fields_of(row)
                return tuple(fields[at] for at in key)

            ours = {key_of(row) for side in (old, new) for row in self._shelf.each(side.rows)}
            others = self._shelf.put(row + b"\0" for row in self._shelf.each(others) if key_of(row) not in ours)
        going = replace(old, rows=self._shelf.difference(live.rows, others)[0])
        rows = self._shelf.put(chain(self._shelf.chunks(others), self._shelf.chunks(new.rows)))
        return replace(change, old=going), Filling(replace(new, rows=rows), merged=bool(others.count))

    def fill(self, stayed: set[str], missed: Missed) -> list[TableChange]:
        """Once the tables have been made. Returns the changes that are left to make in place."""
        plans = [plan for table, plan in self._saved.items() if table not in stayed]
        filled = {filling.side.name for _, filling in plans if filling}
        in_place = [change for table, change in self._in_place.items() if table not in stayed]
        for change in {id(each): each for each in (*self._by_old.values(), *self._by_new.values())}.values():
            old, new = change.old, change.new
            if change.holds == "changed":
                is_due = old and new and (old.rows.count or new.rows.count)
                in_place += [change] if old and is_due and (old.name in stayed or old.name not in self._saved) else []
            elif new and (new.name in stayed or (old and old.name in stayed)):
                missed.add_rows(change, "the role may not replace the table")
            elif new and new.name not in filled:
                plans.append((TableChange(None, new, "all"), Filling(new)))
        now = Catalogue.read(self._wire)
        for name in {each.thing.name for each in now.tables} - stayed - {f.side.name for _, f in plans if f}:
            raise Stuck(f"The rows of {name} are not known, so nothing was changed.")
        with domain_checks.set_aside(self._wire):
            for done, filling in plans:
                self._fill(now, done, filling, missed)
        return in_place

    def _fill(self, now: Catalogue, done: TableChange, filling: Filling | None, missed: Missed) -> None:
        side = filling and filling.side
        is_there = side and any(each.facts["stored"] for each in now.parts(side.name, "table"))
        if not (filling and side and is_there):
            if filling and filling.merged and done.old is not done.new and filling.side.rows.count:
                self._conflict(f"The table {filling.side.name} cannot be put back, and others' rows would go with it.")
            if side and done.old is not done.new:
                missed.tables.append(TableChange(None, side, "all"))
            old = done.old if done.holds == "all" or not done.old else self._whole(done, filling)
            self._done += [TableChange(old, None, "all")] if old else []
            return
        table = now.side(side.name)
        unwanted = {*now.generated(side.name), *(set(side.names) - set(table.names))}
        if side.rows.count and not set(side.names) <= set(table.names):
            self._conflict(f"The table {side.name} has a column that would go, and its values are not the action's.")
        try:
            self._copy(side, unwanted)
            if filling.theirs:
                self._copy(replace(side, rows=filling.theirs), unwanted | (set(side.names) - set(filling.given)))
        except psycopg.Error as error:
            if filling.merged or not is_refusal(error):
                raise
            missed.add_rows(TableChange(table, side, "all"), message_of(error))
            self._done.append(TableChange(done.old, table, "all"))
            return
        if side.columns != table.columns or (filling.theirs and filling.theirs.count):
            names = [name for name, _ in done.new.columns] if done.new else []
            places = done.kept or tuple((at, at) for at in range(len(names)) if done.old is done.new)
            kept = tuple((was, table.names.index(names[at])) for was, at in places if names[at] in table.names)
            old = done.old if done.holds == "all" else self._whole(done, filling)
            self._to_read.append(TableChange(old, table, "all", kept))
        elif done.old is not done.new and not (done.old and done.old.name in self._in_place):
            self._done.append(replace(done, new=side) if done.holds == "all" else done)

    def done(self, in_place: list[TableChange]) -> list[TableChange]:
        """All that was done to rows, given what was done in place."""
        if self._has_moved_rows:
            self._to_read += [each for each in self._done if each.new and each.holds == "all"]
            self._done = [each for each in self._done if each not in self._to_read]
        whole = {
            each.new.name: replace(each.new, rows=self._shelf.read(self._wire, each.new.name))
            for each in self._to_read
            if each.new
        }
        read = [replace(each, new=whole[each.new.name]) for each in self._to_read if each.new]
        return [*self._done, *read, *(each for each in in_place if each.new and each.new.name not in whole)]

    def _whole(self, done: TableChange, filling: Filling | None) -> Side:
        """The table as it was, of which `done` has only the changed rows."""
        assert done.old and done.new and filling
        others = self._shelf.difference(filling.side.rows, done.new.rows)[0]
        return replace(done.old, rows=self._shelf.put(chain(*map(self._shelf.chunks, (others, done.old.rows)))))

    def _copy(self, side: Side, without: set[str]) -> None:
        def send(table: str) -> None:
            with self._wire.savepoint():
                statement = copy_format.statement(replace(side, name=table), without)
                copy_format.send(self._wire, statement, copy_format.as_csv(self._shelf, side, without))

        try:
            if side.rows.count:
                send(side.name)
        except psycopg.errors.CheckViolation:
            # The hash of an enum's value differs from one database to the next, and so does the partition.
            root = self._wire.run(f"select pg_partition_root({literal(side.name)})")
            if not root:
                raise
            send(root)
            self._has_moved_rows = True

    def _conflict(self, what: str) -> None:
        if not self._force:
            raise Stuck(f"{what} {FORCE}")


def _renamed(live: Catalogue, step: Step) -> Iterator[TableChange]:
    """A table whose rows are the same has no change of its own, but they have to follow its name and its columns'."""
    names = {old.key: new for old, new in step.things if old and new and old.name != new.name}
    for table in live.tables:
        old = live.side(table.thing.name)
        columns = tuple((str(names.get(c.thing.key, c.thing).short), c.facts["type"]) for c in live.columns(old.name))
        if (new := Side(names.get(table.thing.key, table.thing).name, columns)) != old:
            yield TableChange(old, new)
