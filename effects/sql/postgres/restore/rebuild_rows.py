"""Saving and refilling the rows of the tables that a rebuild drops or makes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import psycopg

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres import copy_format
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.model import Delta, PostgresRows, TableChange, TableImage
from takeback.effects.sql.postgres.query_runner import OwnRunner, literal
from takeback.effects.sql.postgres.restore import domain_checks
from takeback.effects.sql.postgres.restore.missed_parts import Missed, attempt, is_refusal
from takeback.effects.sql.postgres.restore.reshape import Filling, Reshaper
from takeback.effects.sql.postgres.restore.rows import FORCE
from takeback.effects.sql.postgres.rows import PostgresRowStore, fields_of
from takeback.effects.sql.postgres.schema import PostgresSchema


class Refill:
    def __init__(self, db: OwnRunner, store: PostgresRowStore, live: PostgresSchema, delta: Delta, force: bool) -> None:
        self._db, self._store, self._live, self._force = db, store, live, force
        self._by_old = {each.old.name: each for each in (*_renamed(live, delta), *delta.tables) if each.old}
        self._by_new = {each.new.name: each for each in delta.tables if each.new}
        self._saved: dict[str, tuple[TableChange, Filling | None]] = {}
        self._in_place: dict[str, TableChange] = {}
        self._done: list[TableChange] = []
        self._to_read: list[TableChange] = []
        self._has_moved_rows = False

    def put_aside(self, table: str) -> psycopg.Error | None:
        """Save a table's rows before it is dropped. Returns the server's refusal, if it may not be."""
        if table in self._saved:
            return None
        if refusal := attempt(self._db, f"LOCK TABLE ONLY {table}"):
            return refusal
        try:
            with self._db.savepoint(keep=False):
                if self._db.run(f"select 1 where row_security_active({literal(table)})"):
                    self._db.run(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY")
                self._saved[table] = self._plan(table)
        except psycopg.errors.InsufficientPrivilege as error:
            return error
        return None

    def _plan(self, table: str) -> tuple[TableChange, Filling | None]:
        """Work out what is in fact done to a table, and what the table that takes its place is filled with."""
        change, live = self._by_old.get(table), self._live.image(table)
        has_the_same_columns = change and change.old and sorted(change.old.columns) == sorted(live.columns)
        if change and change.holds == "all" and has_the_same_columns:
            return Reshaper(self._db, self._store, self._live, self._force).plan(change)
        live = replace(live, rows=self._store.read(self._db, table))
        if change and change.holds == "changed":
            return self._with_changed_rows(live, change)
        if not (change := change or self._by_new.get(table)):
            return TableChange(live, live, "all"), Filling(live, merged=True)
        if change.old and change.old.name != table:  # Another table is to have its name.
            change = TableChange(None, None)
        if self._store.difference(live.rows, change.new.rows if change.new else PostgresRows())[0].count:
            self._conflict(f"Someone else has made or changed the table {table} since, and it has rows.")
        return TableChange(live, change.new, "all"), Filling(change.new) if change.new else None

    def _with_changed_rows(self, live: TableImage, change: TableChange) -> tuple[TableChange, Filling]:
        old, new = change.old, change.new
        assert old and new
        if live.columns != old.columns:
            names = dict(zip(old.names, new.names, strict=True))
            image = TableImage(new.name, tuple((names.get(name, name), type) for name, type in live.columns), live.rows)
            self._in_place[live.name] = change
            return TableChange(live, image, "all"), Filling(image, merged=True)
        if not (old.rows.count or new.rows.count):
            return change, Filling(replace(new, rows=live.rows), merged=True)
        absent, others = self._store.difference(old.rows, live.rows)
        if absent.count:
            self._conflict(f"Someone else has changed or deleted rows of {old.name} since.")
        if self._force and (key := [old.names.index(name) for name in self._live.primary_key(old.name)]):

            def key_of(row: bytes) -> tuple[str | None, ...]:
                fields = fields_of(row)
                return tuple(fields[at] for at in key)

            ours = {key_of(row) for image in (old, new) for row in self._store.each(image.rows)}
            others = self._store.put(row + b"\0" for row in self._store.each(others) if key_of(row) not in ours)
        going = replace(old, rows=self._store.difference(live.rows, others)[0])
        rows = self._store.put(chain(self._store.chunks(others), self._store.chunks(new.rows)))
        return replace(change, old=going), Filling(replace(new, rows=rows), merged=bool(others.count))

    def fill(self, stayed: set[str], missed: Missed) -> list[TableChange]:
        """Fill the tables, once they have been made. Returns the changes that are left to make in place."""
        plans = [plan for table, plan in self._saved.items() if table not in stayed]
        filled = {filling.image.name for _, filling in plans if filling}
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
        now = PostgresSchema.read(self._db)
        for name in {each.definition.name for each in now.tables} - stayed - {f.image.name for _, f in plans if f}:
            raise Stuck(f"The rows of {name} are not known, so nothing was changed.")
        with domain_checks.set_aside(self._db):
            for done, filling in plans:
                self._fill(now, done, filling, missed)
        return in_place

    def _fill(self, now: PostgresSchema, done: TableChange, filling: Filling | None, missed: Missed) -> None:
        image = filling and filling.image
        is_there = image and any(each.facts["stored"] for each in now.parts(image.name, "table"))
        if not (filling and image and is_there):
            holds_others_rows = filling and filling.merged and done.old is not done.new and filling.image.rows.count
            if filling and holds_others_rows:
                self._conflict(f"The table {filling.image.name} cannot be put back, and others' rows would go with it.")
            if image and done.old is not done.new:
                missed.tables.append(TableChange(None, image, "all"))
            old = done.old if done.holds == "all" or not done.old else self._whole(done, filling)
            self._done += [TableChange(old, None, "all")] if old else []
            return
        table = now.image(image.name)
        unwanted = {*now.generated(image.name), *(set(image.names) - set(table.names))}
        if image.rows.count and not set(image.names) <= set(table.names):
            self._conflict(f"The table {image.name} has a column that would go, and its values are not the action's.")
        try:
            self._copy(image, unwanted)
            if filling.theirs:
                self._copy(replace(image, rows=filling.theirs), unwanted | (set(image.names) - set(filling.given)))
        except psycopg.Error as error:
            if filling.merged or not is_refusal(error):
                raise
            missed.add_rows(TableChange(table, image, "all"), message_of(error))
            self._done.append(TableChange(done.old, table, "all"))
            return
        others_added_rows = filling.theirs and filling.theirs.count
        if image.columns != table.columns or others_added_rows:
            names = [name for name, _ in done.new.columns] if done.new else []
            places = done.kept or tuple((at, at) for at in range(len(names)) if done.old is done.new)
            kept = tuple((was, table.names.index(names[at])) for was, at in places if names[at] in table.names)
            old = done.old if done.holds == "all" else self._whole(done, filling)
            self._to_read.append(TableChange(old, table, "all", kept))
        elif done.old is not done.new and not (done.old and done.old.name in self._in_place):
            self._done.append(replace(done, new=image) if done.holds == "all" else done)

    def done(self, in_place: list[TableChange]) -> list[TableChange]:
        """All that was done to rows, given what was done in place."""
        if self._has_moved_rows:
            self._to_read += [each for each in self._done if each.new and each.holds == "all"]
            self._done = [each for each in self._done if each not in self._to_read]
        whole = {
            each.new.name: replace(each.new, rows=self._store.read(self._db, each.new.name))
            for each in self._to_read
            if each.new
        }
        read = [replace(each, new=whole[each.new.name]) for each in self._to_read if each.new]
        return [*self._done, *read, *(each for each in in_place if each.new and each.new.name not in whole)]

    def _whole(self, done: TableChange, filling: Filling | None) -> TableImage:
        """The table as it was, of which `done` has only the changed rows."""
        assert done.old and done.new and filling
        others = self._store.difference(filling.image.rows, done.new.rows)[0]
        return replace(done.old, rows=self._store.put(chain(*map(self._store.chunks, (others, done.old.rows)))))

    def _copy(self, image: TableImage, without: set[str]) -> None:
        def send(table: str) -> None:
            with self._db.savepoint():
                statement = copy_format.statement(replace(image, name=table), without)
                copy_format.send(self._db, statement, copy_format.as_csv(self._store, image, without))

        try:
            if image.rows.count:
                send(image.name)
        except psycopg.errors.CheckViolation:
            # The hash of an enum's value differs from one database to the next, and so does the partition.
            root = self._db.run(f"select pg_partition_root({literal(image.name)})")
            if not root:
                raise
            send(root)
            self._has_moved_rows = True

    def _conflict(self, what: str) -> None:
        if not self._force:
            raise Stuck(f"{what} {FORCE}")


def _renamed(live: PostgresSchema, delta: Delta) -> Iterator[TableChange]:
    """Yield a change for each table that, or whose column, was renamed.

    A table whose rows are the same has no change of its own, but they have to follow its name and its columns'.
    """
    names = {old.key: new for old, new in delta.things if old and new and old.name != new.name}
    for table in live.tables:
        old = live.image(table.definition.name)
        columns = tuple(
            (str(names.get(c.definition.key, c.definition).short), c.facts["type"]) for c in live.columns(old.name)
        )
        if (new := TableImage(names.get(table.definition.key, table.definition).name, columns)) != old:
            yield TableChange(old, new)
