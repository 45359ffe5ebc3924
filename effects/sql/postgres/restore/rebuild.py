"""Applying a delta from its dumps: drop what differs, with all that depends on it, and make what is then missing.

It runs in the caller's transaction, which a failure must end.
"""

from dataclasses import replace

import psycopg
from psycopg import errors

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.compare import SchemaComparison
from takeback.effects.sql.postgres.dump import reader, schema_entries
from takeback.effects.sql.postgres.dump.entries import (
    BEFORE_ROWS,
    NOT_OF_THE_SCHEMA,
    OF_EXTENSIONS,
    Dump,
    DumpEntry,
    same,
)
from takeback.effects.sql.postgres.dump.extra_entries import UNREADABLE
from takeback.effects.sql.postgres.model import Delta, DumpPair, Position, TableChange
from takeback.effects.sql.postgres.query_runner import OwnRunner
from takeback.effects.sql.postgres.restore import rebuild_plan, sequences
from takeback.effects.sql.postgres.restore.entries import WITH_EXPRESSIONS, EntryMaker
from takeback.effects.sql.postgres.restore.missed_parts import Missed
from takeback.effects.sql.postgres.restore.rebuild_plan import Entries
from takeback.effects.sql.postgres.restore.rebuild_rows import Refill
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.schema import SEQUENCES, PostgresSchema


class DumpRebuild:
    def __init__(self, db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool, missed: Missed) -> None:
        assert delta.dumps
        self._db = db
        self._store = store
        self._delta = delta
        self._force = force
        self._missed = missed
        self._dumps = delta.dumps
        self._expected, self._wanted = (Dump.load(store, each) for each in (delta.dumps.old, delta.dumps.new))
        self._schema = PostgresSchema.read(db)
        self._live = _dump(db, store, self._schema, self._expected)
        if self._expected.complete and self._wanted.complete and not self._live.complete:
            # Going on without it would pass over whatever only the dumps hold, and call that restored.
            raise Stuck(f"It needs pg_dump, so nothing was changed. {self._live.problem}")
        self.has_schema = all(each.complete for each in (self._expected, self._wanted, self._live))
        if not self.has_schema:
            self._expected, self._wanted, self._live = (
                each.without_schema() for each in (self._expected, self._wanted, self._live)
            )

    def run(self) -> Delta:
        """Apply the delta, and return what was in fact done."""
        db, delta, missed = self._db, self._delta, self._missed
        target = rebuild_plan.target_of(self._live, self._expected, self._wanted, self._force)
        positions = self._schema.positions(db)
        maker = EntryMaker(db, self._store)
        refill = Refill(db, self._store, self._schema, delta, self._force)
        left = self._clear(maker, refill, target)

        for key, each in target.items():
            if key in left and each.give != left[key].give:
                maker.give(each)
        missing = [each for key, each in target.items() if key not in left]
        later = maker.make_all([each for each in missing if each.stage == BEFORE_ROWS])
        later = [each for each in missing if each.stage != BEFORE_ROWS] + [each for each in later if not each.table]
        db.run(maker.usual_path)
        dropped = {each.table for key, each in self._live.entries.items() if key not in left}
        in_place = refill.fill({each.definition.name for each in self._schema.tables} - dropped, missed)
        later = [each for each in later if not (_is_key_of(each, in_place, target) and maker.make(each))]
        tables = refill.done(missed.restore_rows(db, self._store, in_place, self._force))
        db.run("set local search_path = ''")
        maker.make_all(later)
        maker.finish()

        schema = PostgresSchema.read(db)
        sequences.place(db, delta, schema, self._renamed(positions), self._force, missed)
        made = [each for key, each in target.items() if key in left or key in maker.made]
        now = _dump(db, self._store, schema, predicted := replace(self._wanted, listed=made))
        if not self.has_schema:
            now = now.without_schema()
        elif not now.complete:  # An empty database can be filled with no pg_dump at hand.
            now = replace(predicted, listed=[*(e for e in made if e.kind not in NOT_OF_THE_SCHEMA), *now.listed])
        unmade = self._check(now, target, maker, has_others_rows=any(each.table for each in self._live.listed))
        done = SchemaComparison(self._schema, schema).delta(tables, positions, schema.positions(db))
        differ = bool(self._live.differences(now))
        locales = self._dumps.locales if "DATABASE" not in unmade else None
        dumps = DumpPair(self._live.save(self._store), now.save(self._store), differ, locales=locales)
        if not differ:  # Whatever was made again has other oids, which are no change.
            done = replace(done, things=[], tables=[each for each in tables if each.old != each.new])
        theirs = set(self._live.differences(self._expected)) & set(self._live.differences(now)) if self._force else ()
        done = replace(done, displaced=tuple(e.name for key, e in self._live.entries.items() if key in theirs))
        return replace(done, dumps=dumps, missed=missed.lines, rest=self._rest(now, target, unmade, schema))

    def _read(self, schema: PostgresSchema, predicted: Dump) -> Dump:
        dump = _dump(self._db, self._store, schema, predicted)
        if self.has_schema and not dump.complete:
            raise Stuck("pg_dump has failed, so nothing was changed.")
        return dump if self.has_schema else dump.without_schema()

    def _clear(self, maker: EntryMaker, refill: Refill, target: Entries) -> Entries:
        """Drop what differs from the target, and return what is left.

        Where a cascade goes further than predicted, it starts again with that in mind.
        """
        live = self._live.entries
        whole = {
            image.name for each in self._delta.tables if each.holds == "all" for image in (each.old, each.new) if image
        }
        doomed = rebuild_plan.differing(live, target) | {key for key, each in live.items() if each.table in whole}
        stored = {each.definition.name for each in self._schema.tables}
        while doomed := rebuild_plan.with_dependents(doomed, live, target, maker.role):
            pinned = {key for key in doomed if live[key].digest == UNREADABLE}
            for key in sorted(key for key in doomed if live[key].table in stored):
                if refusal := refill.put_aside(live[key].table):
                    maker.refusals[key] = refusal
                    pinned.add(key)
            if PostgresSchema.read(self._db).things != self._schema.things:
                raise errors.SerializationFailure("The schema changed meanwhile.")
            self._db.run("savepoint clearing")
            self._drop(maker, [each for key, each in reversed(live.items()) if key in doomed], pinned)
            predicted = replace(self._live, listed=[each for key, each in live.items() if key not in doomed])
            left = self._read(PostgresSchema.read(self._db), predicted).entries
            harmed = {key for key, each in live.items() if not same(each, left.get(key))}
            if not harmed - doomed:
                for key in harmed:
                    if live[key].table and (key in left or key in pinned):
                        raise Stuck(f"The {live[key].name} would have to be made again, and the role may not do that.")
                self._db.run("release clearing")
                # An extension's table or sequence stays, and its contents are made again.
                return {key: each for key, each in left.items() if not (key in doomed and each.kind in OF_EXTENSIONS)}
            self._db.run("rollback to clearing; release clearing")
            doomed |= harmed
        return live

    def _drop(self, maker: EntryMaker, entries: list[DumpEntry], pinned: set[str]) -> None:
        """Drop these entries.

        An object that the role may not drop keeps all that it needs, or a cascade would take it.
        """
        for entry in entries:
            if entry.key not in pinned and entry.drop and not maker.drop(entry):
                is_barred = isinstance(maker.refusals[entry.key], errors.InsufficientPrivilege)
                pinned |= {entry.key} if is_barred and (entry.subject or entry.kind == "EXTENSION") else set()
            if entry.key in pinned:
                pinned.update(entry.needs)

    def _renamed(self, positions: dict[str, Position]) -> dict[str, Position]:
        names = {old.name: new.name for old, new in self._delta.things if old and new and old.kind in SEQUENCES}
        return {names.get(name, name): position for name, position in positions.items()}

    def _check(self, now: Dump, target: Entries, maker: EntryMaker, has_others_rows: bool) -> set[str]:
        """Names the entries that are not as they should be, and returns their keys."""
        unmade = {key for key in {**target, **now.entries} if not self._is_as_wanted(now, target, maker, key)}
        if self._force:  # Others' objects go with what they are built on.
            unmade -= {key for key in unmade if key not in self._wanted.entries and key not in now.entries}
        for key, entry in {**now.entries, **target}.items():
            if key not in unmade:
                continue
            refusal = maker.refusals.get(key)
            why = message_of(refusal) if refusal else _why_else(entry, key in target)
            if not self._force and key in target and same(self._live.entries.get(key), entry):
                raise Stuck(f"The {entry.name} would be lost: {why} --force overrides that, and redo then returns it.")
            if not self._force and has_others_rows and isinstance(refusal, psycopg.IntegrityError):
                raise Stuck(f"Rows are in the way of the {entry.name}: {why} --force restores all else.")
            if not any(each in unmade and each not in now.entries for each in entry.needs):
                self._missed[_what_lacks(now.entries.get(key), target.get(key), entry.name)] = why
        if (locales := self._dumps.locales) and locales[1] and locales[1] != now.locale:
            self._missed.setdefault(now.entries["DATABASE"].name, "it was " + locales[1].replace(" E'", " '"))
            unmade.add("DATABASE")
        for table in self._dumps.unread:
            self._missed.add_for_good(f"earlier rows of {table}", "the role could not read them")
        for name, why in self._dumps.lost:
            self._missed.add_for_good(name, why)
        return unmade

    def _is_as_wanted(self, now: Dump, target: Entries, maker: EntryMaker, key: str) -> bool:
        found = now.entries.get(key)
        wanted = target.get(key)
        if same(found, wanted):
            return True
        if wanted is None:  # An extension may bring what it did not have, such as its comment.
            return key not in self._live.entries
        if key not in maker.made or key in maker.refusals:
            return False
        # The server took pg_dump's own statement, and only prints it differently.
        return now.server != self._wanted.server or (found is not None and _differs_in_expressions(found, wanted))

    def _rest(self, now: Dump, target: Entries, unmade: set[str], schema: PostgresSchema) -> Delta | None:
        if not self._missed:
            return None
        goal = {**target, **now.entries}
        listed = [entry for key in goal if (entry := (target if key in unmade else now.entries).get(key))]
        dumps = DumpPair(
            now.save(self._store),
            Dump(self._wanted.server, now.complete, listed).save(self._store),
            locales=self._dumps.locales if "DATABASE" in unmade else None,
            lost=tuple(self._missed.for_good),
        )
        there = {each.definition.name for each in schema.of_kind(*SEQUENCES)}
        positions = [
            pair
            for pair in self._delta.sequences
            if (new := pair[1]) and (new[0] not in there or f"position of {new[0]}" in self._missed)
        ]
        return Delta(self._missed.tables, [], positions, dumps)


def _dump(db: OwnRunner, store: PostgresRowStore, schema: PostgresSchema, predicted: Dump) -> Dump:
    """Read the database's dump. A database that is as empty as predicted needs no `pg_dump`."""
    public = schema_entries.public_schema(schema)
    is_empty = all(each.definition.name in ("public", "schema public") for each in schema.by_id.values())
    if is_empty and all(each.kind in NOT_OF_THE_SCHEMA or each.key in rebuild_plan.PUBLIC for each in predicted.listed):
        known = replace(predicted, listed=[*public, *predicted.without_schema().listed])
        return reader.read(db, store, schema, known, same_schema=True)
    return reader.read(db, store, schema, predicted)


def _is_key_of(entry: DumpEntry, changes: list[TableChange], target: Entries) -> bool:
    """Whether an entry is the primary key of a table whose rows change.

    Rows are told apart by their primary key, so it comes before they are changed.
    """
    tables = {each.new.name for each in changes if each.new}
    is_key = entry.kind == "CONSTRAINT" and " PRIMARY KEY " in entry.create
    return is_key and any(key in target and target[key].table in tables for key in entry.needs)


def _differs_in_expressions(found: DumpEntry, wanted: DumpEntry) -> bool:
    if wanted.table:  # Each column and each constraint has a line, which begins with its name.
        one, other = ([line.split()[:2] for line in each.create.splitlines()] for each in (found, wanted))
        return one == other and found.give == wanted.give
    return wanted.kind in (*WITH_EXPRESSIONS, "FUNCTION") and found.give == wanted.give


def _what_lacks(found: DumpEntry | None, wanted: DumpEntry | None, name: str) -> str:
    if not (found and wanted):
        return name if wanted else f"removal of the {name}"
    if found.give != wanted.give and found.kind != "DATABASE OWNER":
        return f"owner of the {name}"
    if found.tablespace != wanted.tablespace:
        return f"tablespace of the {name}"
    return f"version of the {name}" if found.kind == "EXTENSION" else name


def _why_else(entry: DumpEntry, is_wanted: bool) -> str:
    if entry.digest == UNREADABLE:
        return "the role cannot read it."
    return "it does not come out as it was." if is_wanted else "something that stays depends on it."
