"""Giving a database another locale. PostgreSQL cannot alter one, so a copy that has it takes the database's place."""

from contextlib import suppress
from dataclasses import replace

import psycopg

from takeback.contract.errors import TakebackError
from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres import snapshots
from takeback.effects.sql.postgres.address import connect, connect_beside, message_of, parameters_of
from takeback.effects.sql.postgres.dump import extra_entries
from takeback.effects.sql.postgres.dump.entries import OF_THE_DATABASE, Dump
from takeback.effects.sql.postgres.dump.printed_sql import identifier
from takeback.effects.sql.postgres.query_runner import SET_SETTINGS, OwnRunner
from takeback.effects.sql.postgres.restore import create_database, database
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.snapshot_diff import delta_between
from takeback.effects.sql.postgres.snapshots import Snapshot


def ensure(url: str, store: PostgresRowStore, locale: str, key: str) -> str | None:
    """Give the database that locale, or return why it keeps the one that it has.

    Its contents stay the same either way.
    """
    name = identifier(parameters_of(url)["dbname"])
    copy = f"takeback_{key}_new"
    replaced = f"takeback_{key}_old"
    with connect(url) as db:
        has_it = extra_entries.locale(db) == locale
        if has_it and not db.run(f"select 1 from pg_database where datname in ('{copy}', '{replaced}')"):
            return None
        original = None if has_it else snapshots.take(db, store, url)
    with connect_beside(url) as beside:
        try:
            for leftover in (copy, replaced):  # Of an attempt that was cut off.
                beside.run(f"DROP DATABASE IF EXISTS {leftover}")
            if original:
                create_database.create(beside, copy, locale)
                properties = _fill(url, store, original, copy)
                _rename(beside, f"{name} RENAME TO {replaced}", f"{copy} RENAME TO {name}", then=properties)
                with connect(url, dbname=replaced) as db:
                    last = snapshots.take(db, store, url)
                if _contents(store, last) != _contents(store, original):
                    _rename(beside, f"{name} RENAME TO {copy}", f"{replaced} RENAME TO {name}")
                    raise Stuck("someone is writing to it")
                beside.run(f"DROP DATABASE {replaced}")
        except (psycopg.Error, Stuck, TakebackError) as error:
            with suppress(psycopg.Error):
                beside.run("rollback")
                beside.run(f"DROP DATABASE IF EXISTS {copy}")
            return message_of(error) if isinstance(error, psycopg.Error) else str(error)
    return None


def _contents(store: PostgresRowStore, snapshot: Snapshot) -> object:
    contents = store.blobs.get_json(snapshot["contents"])
    entries = [each for each in Dump.load(store, snapshot["dump"]).listed if each.kind not in OF_THE_DATABASE]
    return contents["tables"], contents["positions"], entries


def _fill(url: str, store: PostgresRowStore, original: Snapshot, copy: str) -> str:
    """Fill the copy from a snapshot. Returns the statements for the database's own properties, which hold its name."""
    dump = Dump.load(store, original["dump"])
    if not dump.complete or store.blobs.get_json(original["contents"])["unread"]:
        raise Stuck("not all of the database can be read, so it cannot be copied")
    with connect(url, dbname=copy) as db:
        empty = snapshots.take(db, store, url)
        own = [each for each in Dump.load(store, empty["dump"]).listed if each.kind in OF_THE_DATABASE]
        wanted = replace(dump, listed=[each for each in dump.listed if each.kind not in OF_THE_DATABASE] + own)
        delta = delta_between(store, empty, {**original, "dump": wanted.save(store)})
        db.run(f"begin; {SET_SETTINGS}")
        if missed := database.apply(db, store, delta, force=False).missed:
            raise Stuck(f"a copy would lack {missed[0]}")
        db.run("commit")
    return "".join(each.create + each.give for each in dump.listed if each.kind in OF_THE_DATABASE[1:])


def _rename(beside: OwnRunner, *renames: str, then: str = "") -> None:
    beside.run(f"begin; {''.join(f'ALTER DATABASE {each};' for each in renames)} {then} commit")
