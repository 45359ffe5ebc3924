"""Applying a delta: compare, change, and read back. It runs in the caller's transaction, which a failure must end."""

from dataclasses import replace

import psycopg
from psycopg import errors

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.dump import reader
from takeback.effects.sql.postgres.dump.entries import Dump
from takeback.effects.sql.postgres.dump.printed_sql import as_written, same_sql
from takeback.effects.sql.postgres.model import Definition, Delta, TableChange
from takeback.effects.sql.postgres.query_runner import OwnRunner
from takeback.effects.sql.postgres.restore import domain_checks, materialized_views, sequences
from takeback.effects.sql.postgres.restore.missed_parts import Missed, is_refusal
from takeback.effects.sql.postgres.restore.rebuild import DumpRebuild
from takeback.effects.sql.postgres.restore.renames import rename
from takeback.effects.sql.postgres.restore.reshape import Filling, Reshaper
from takeback.effects.sql.postgres.restore.row_exchange import into
from takeback.effects.sql.postgres.restore.rows import RowRestorer
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.schema import Key, PostgresSchema, SchemaObject, definition_of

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


def apply(db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool) -> Delta:
    """Apply a delta, and return what was in fact done, which has others' rows where `force` replaced them.

    A transaction's delta is applied whole or not at all. Of a tracked database's, each part that can be applied is.
    """
    if delta.dumps is None:
        return _by_schema(db, store, delta, force)
    return materialized_views.around(db, delta, lambda: _as_far_as_possible(db, store, delta, force))


def _as_far_as_possible(db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool) -> Delta:
    assert delta.dumps
    # In a found database, a sequence that moves by itself makes no action, so it may have moved since.
    if force and delta.dumps.resting:
        delta = replace(delta, sequences=[*delta.sequences, *((each, each) for each in delta.dumps.resting)])
    assert delta.dumps
    only_rows = not (delta.things or delta.dumps.differ)
    if not (delta.dumps.needed or delta.dumps.unread):
        try:
            with db.savepoint():
                done = _by_schema(db, store, delta, force) if only_rows else _checked(db, store, delta, force)
                return replace(done, dumps=done.dumps or delta.dumps)
        except Stuck:
            if only_rows:
                raise
        except psycopg.Error as error:
            if not is_refusal(error):
                raise
    missed = Missed()
    if (rebuild := DumpRebuild(db, store, delta, force, missed)).has_schema:
        return rebuild.run()
    done = _Migration(db, store, _for_the_schema(delta, missed), force, missed).run()
    others = DumpRebuild(db, store, Delta(dumps=delta.dumps), force, missed).run()
    return replace(done, dumps=others.dumps, missed=others.missed, rest=others.rest)


def _by_schema(db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool) -> Delta:
    changes_more_than_rows = delta.things or delta.sequences or any(each.holds != "changed" for each in delta.tables)
    if changes_more_than_rows:
        return _Migration(db, store, delta, force).run()
    return Delta(RowRestorer(db, store, force).apply(delta.tables))


def _checked(db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool) -> Delta:
    """Apply a delta by its definitions, and have `pg_dump` judge whether they carried all of it."""
    assert delta.dumps
    expected = Dump.load(store, delta.dumps.old)
    wanted = Dump.load(store, delta.dumps.new)
    before = reader.read(db, store, PostgresSchema.read(db), expected)
    done = _by_schema(db, store, delta, force)
    after = reader.read(db, store, PostgresSchema.read(db), before)
    can_judge = all(each.complete and each.server == after.server for each in (expected, wanted, before, after))
    if can_judge and not set(after.differences(wanted)) <= set(before.differences(expected)):
        raise Stuck("The schema would not be as it was.")
    return replace(done, dumps=replace(delta.dumps, old=before.save(store), new=after.save(store)))


def _for_the_schema(delta: Delta, missed: Missed) -> Delta:
    """The part of a delta that can be applied without `pg_dump`. Large objects are entries of the dumps even then."""
    unread = delta.dumps.unread if delta.dumps else ()
    things = []
    for old, new in delta.things:
        definition = new or old
        assert definition
        if definition.kind != "other" and not (old and old.table in unread):
            things.append((old, new))
        elif not definition.name.startswith("large object "):
            missed.add_for_good(_name(definition), "there was no pg_dump")
    return replace(delta, things=things)


def _name(definition: Definition) -> str:
    return str(definition).removeprefix("the ")


def alike(one: Definition | None, other: Definition | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind == "not null of" and not (one.short and other.short):
        return True  # It has no name before PostgreSQL 18, nor in what 0.3.0 stored.
    return same_sql(one.create, other.create)


class _Migration:
    """Applies a delta by its definitions: it drops what differs, with its dependents, and makes what is missing."""

    def __init__(
        self, db: OwnRunner, store: PostgresRowStore, delta: Delta, force: bool, missed: Missed | None = None
    ) -> None:
        """With `missed`, a part of the delta that cannot be applied is named there, and stops no other."""
        self._db = db
        self._store = store
        self._delta = delta
        self._force = force
        self._missed = missed
        self._fillings: dict[str, Filling] = {}
        self._target: dict[Key, Definition] = {}
        self._order: dict[str, list[str]] = {}

    def run(self) -> Delta:
        db, delta = self._db, self._delta
        for change in delta.tables:
            if change.holds != "changed" and change.old:
                self._unless_gone(f"LOCK TABLE ONLY {change.old.name}")
        live = PostgresSchema.read(db)
        pairs = self._compare(live)
        reshaped = [self._plan(live, each) for each in delta.tables if each.holds != "changed"]
        things = [(definition_of(old), new) for old, new in pairs if old or new]
        there_before = set(live.by_id)
        if rename(db, live, [(old, new) for old, new in pairs if old]):
            live = PostgresSchema.read(db)
        replaced = {old.id for old, _ in pairs if old}
        self._target = {each.definition.key: each.definition for each in live.by_id.values() if each.id not in replaced}
        for _, new in pairs:
            if new and new.key in self._target and live.by_key[new.key].id in there_before:
                raise Stuck(f"Someone else has made the {new} since.")
        self._target |= {new.key: new for _, new in pairs if new}
        self._target = {key: each for key, each in self._target.items() if not self._is_missed(each)}
        positions = live.positions(db)

        left = self._clear(live, {old.id for old, new in pairs if old and not new})
        for name in self._fillings:
            if ("table", name) in left:
                db.run(f"TRUNCATE ONLY {name}")
        missing = [each for key, each in self._target.items() if not alike(each, left.get(key))]
        later = self._create([each for each in missing if each.kind in BEFORE_ROWS], insist=False)
        with domain_checks.set_aside(db):
            for filling in self._fillings.values():
                self._fill(filling)
        changed = [each for each in delta.tables if each.holds == "changed"]
        if self._missed is None:
            changed = RowRestorer(db, self._store, self._force).apply(changed)
        else:
            changed = self._missed.restore_rows(db, self._store, changed, self._force)
        self._create([*later, *(each for each in missing if each.kind not in BEFORE_ROWS)], insist=True)
        sequences.place(db, delta, self._read_back(), positions, self._force, self._missed)
        things = [(old, new if new and new.key in self._target else None) for old, new in things]
        things = [pair for pair in things if any(pair)]
        return Delta([*map(self._as_filled, reshaped), *changed], things, delta.sequences)

    def _compare(self, live: PostgresSchema) -> list[tuple[SchemaObject | None, Definition | None]]:
        pairs = []
        expected = {old.key for old, _ in self._delta.things if old}
        for old, new in self._delta.things:
            subject = old or new
            assert subject
            found = live.by_key.get(subject.key) if old or subject.key not in expected else None
            if not alike(old, definition_of(found)):
                verb = "made" if old is None else "changed" if found else "dropped or renamed"
                if subject.kind in ("table", "column"):
                    raise Stuck(f"Someone else has {verb} the {subject} since.")
                if not self._force:
                    raise Stuck(f"Someone else has {verb} the {subject} since. --force overrides that.")
            pairs.append((found, new))
        return pairs

    def _plan(self, live: PostgresSchema, change: TableChange) -> TableChange:
        done, filling = Reshaper(self._db, self._store, live, self._force).plan(change)
        if filling:
            self._fillings[filling.image.name] = filling
        if done.new:
            self._order[done.new.name] = done.new.names
        return done

    def _as_filled(self, change: TableChange) -> TableChange:
        filling = change.new and self._fillings.get(change.new.name)
        if change.new and filling and filling.merged:
            return replace(change, new=replace(change.new, rows=self._store.read(self._db, change.new.name)))
        return change

    def _clear(self, live: PostgresSchema, unwanted: set[str]) -> dict[Key, Definition]:
        """Drop what differs from the target, and return what is left.

        A table that loses a column which it is to keep has its rows put aside first.
        """
        doomed = {
            key
            for key, each in live.by_key.items()
            if each.id in unwanted
            or not (alike(each.definition, self._target.get(key)) or self._is_missed(each.definition))
        }
        while True:
            for name, filling in self._fillings.items():
                doomed |= {each.definition.key for each in live.parts(name, *_IN_THE_WAY_OF_ROWS)}
                # A column can only be added at the end, so those after it are made anew too.
                misplaced = False
                for at, column in enumerate(live.columns(name)):
                    misplaced |= column.definition.key in doomed or filling.image.names[at : at + 1] != [
                        column.definition.short
                    ]
                    doomed |= {column.definition.key} if misplaced else set()
            if not doomed:
                return live.things
            self._db.run("savepoint clearing")
            self._drop([live.by_key[key].definition for key in doomed])
            left = PostgresSchema.read(self._db).things
            lost = [each.definition for each in live.of_kind("column") if each.definition.key not in left]
            lost = [each for each in lost if each.key in self._target]
            unsaved = {str(each.table) for each in lost} - set(self._fillings)
            if not unsaved and all(each.key in doomed for each in lost):
                self._db.run("release clearing")
                return left
            self._db.run("rollback to clearing; release clearing")
            doomed |= {each.key for each in lost}
            for table in unsaved:
                self._put_aside(live, table)

    def _put_aside(self, live: PostgresSchema, table: str) -> None:
        if ("table", table) not in self._target:
            raise Stuck(f"Someone else has added a column to {table} since, and that table would go.")
        if live.is_special(table) or table in self._order:
            raise Stuck(f"The table {table} would have to be rebuilt, and cannot be.")
        self._db.run(f"LOCK TABLE ONLY {table}")
        self._fillings[table] = Filling(live.image(table, self._store.read(self._db, table)))
        self._order[table] = self._fillings[table].image.names

    def _drop(self, things: list[Definition]) -> None:
        going = {each.name for each in things if each.kind == "table"}
        for definition in sorted(things, key=lambda each: (-_RANK.get(each.kind, 0), each.name)):
            # A column's NOT NULL may be held by a primary key or an identity, which both go before it.
            needs_its_own_drop = definition.kind == "table" or definition.table not in going
            if definition.drop and needs_its_own_drop:
                self._unless_gone(definition.drop)

    def _unless_gone(self, statement: str) -> None:
        try:
            with self._db.savepoint():
                self._db.run(statement)
        except _GONE_ALREADY:
            pass

    def _create(self, things: list[Definition], insist: bool) -> list[Definition]:
        """Create these, and return the ones that failed.

        What fails is tried again for as long as anything succeeds, which finds an order.
        """

        def place(definition: Definition) -> tuple[int, int]:
            order = self._order.get(definition.table or "", [])
            return _RANK.get(definition.kind, 0), order.index(definition.short) if definition.short in order else 0

        waiting = sorted(things, key=place)
        failures: dict[Definition, str] = {}
        while waiting:
            failures = {}
            held_up = set()
            for definition in waiting:
                if definition.kind == "other":
                    raise Stuck(f"That would remove {definition}, which takeback cannot put back.")
                try:
                    if definition.kind == "column" and definition.table in held_up:
                        failures[definition] = "It waits for another column."
                    else:
                        with self._db.savepoint():
                            self._db.run(self._statement(definition))
                except (errors.LockNotAvailable, errors.DeadlockDetected):
                    raise
                except psycopg.DatabaseError as error:
                    failures[definition] = message_of(error)
                    held_up |= {definition.table} if definition.kind == "column" else set()
            if len(failures) == len(waiting):
                break
            waiting = list(failures)
        for definition, why in failures.items():
            if insist or definition.kind in ("table", "column", "type"):
                ours = any(definition == new for _, new in self._delta.things)
                if insist and ours and self._missed is not None:
                    self._missed.add_for_good(str(definition), why)
                    del self._target[definition.key]
                    continue
                raise Stuck(f"The {definition} {'cannot be put back' if ours else 'would be lost'}: {why}")
        return list(failures)

    def _statement(self, definition: Definition) -> str:
        statement = definition.create
        default = self._target.get(("default of", definition.name))
        if definition.kind == "column" and definition.table not in self._fillings and default:
            statement += default.create.removeprefix(f"ALTER TABLE {definition.table} ALTER {definition.short} SET")
        if definition.kind in ("routine", "comment on"):
            return statement
        return as_written(statement)

    def _fill(self, filling: Filling) -> None:
        image = filling.image
        stored = [name for name in image.names if not self._is_generated(image.name, name)]
        fields = ", ".join(f"{name} text" for name in image.names)
        for rows, names in ((image.rows, stored), (filling.theirs, [each for each in stored if each in filling.given])):
            if rows and rows.count:
                # By way of text, because a column that has no value yet may be of a domain that forbids NULL.
                self._db.run(f"create table pg_temp.takeback_shape ({fields})")
                self._db.run("create table pg_temp.takeback_rows (r pg_temp.takeback_shape)")
                self._db.load("pg_temp.takeback_rows", self._store.chunks(rows))
                values = ", ".join(f"(r).{name}::{dict(image.columns)[name]}" for name in names)
                self._db.run(
                    f"insert into {image.name} {into(names)} select {values} from pg_temp.takeback_rows;"
                    "drop table pg_temp.takeback_rows, pg_temp.takeback_shape"
                )

    def _is_generated(self, table: str, column: str) -> bool:
        return self._target["column", f"{table}.{column}"].create.endswith((") STORED", ") VIRTUAL"))

    def _read_back(self) -> PostgresSchema:
        now = PostgresSchema.read(self._db)
        if self._differences(now):
            # New objects come with properties of their own: default privileges, or an extension's comment.
            wrong = [key for key in self._differences(now) if key[0] in ("privileges of", "comment on")]
            self._drop([now.by_key[key].definition for key in wrong if key in now.by_key])
            self._create([self._target[key] for key in wrong if key in self._target], insist=True)
            now = PostgresSchema.read(self._db)
        ours = {each.key for pair in self._delta.things for each in pair if each}
        for kind, name in self._differences(now):
            if self._missed is not None and (kind, name) in ours and kind not in ("table", "column"):
                self._missed.add_for_good(f"{kind} {name}", "it does not come out as it was")
                continue
            raise Stuck(f"The {kind} {name} would not be as it was, so nothing was changed.")
        for table, names in self._order.items():
            if [each for each in now.image(table).names if each in names] != names:
                raise Stuck(f"The columns of {table} would not be in their order, so nothing was changed.")
        return now

    def _differences(self, now: PostgresSchema) -> list[Key]:
        things = now.things
        keys = {*self._target, *(key for key, each in things.items() if not self._is_missed(each))}
        return sorted(key for key in keys if not alike(things.get(key), self._target.get(key)))

    def _is_missed(self, definition: Definition) -> bool:
        return self._missed is not None and _name(definition) in self._missed
