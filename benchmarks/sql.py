"""Journaled writes beside bare ones, on PostgreSQL with fsync on and on SQLite."""

import os
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
from measure import Figure, peak_memory, seconds

from takeback.effects import sql
from takeback.store.system.atomic_files import sync_file

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.in_process.effect_run import EffectRun
from support.servers.postgres import running_postgres

ROWS, WRITES, ROUNDS = 100_000, 300, 5
TABLE = "create table items (id integer primary key, name text, price integer)"
FILL = """with recursive n (i) as (select 1 union all select i + 1 from n where i < {})
insert into items select i, 'item number ' || i, i from n"""
ONE_ROW = "update items set price = price + 1 where id = 7"
EVERY_ROW = "update items set price = price + 1"


def write(connection: Any, statement: str) -> float:
    started = time.perf_counter()
    connection.execute(statement)
    connection.commit()
    return time.perf_counter() - started


def write_ahead_and_write(connection: Any, journal: Path) -> float:
    """The least that any journal costs: one synced append before the commit."""
    with journal.open("ab", buffering=0) as file:
        started = time.perf_counter()
        connection.execute(ONE_ROW)
        file.write(os.urandom(1000))
        sync_file(file.fileno())
        connection.commit()
        return time.perf_counter() - started


def compare(engine: str, connect: Callable[[str], Any], tidy: Callable[[Any], object], scratch: Path) -> None:
    """Each side has a database of its own, and they take turns."""
    with (
        EffectRun(scratch).recording() as books,
        closing(connect("bare")) as bare,
        closing(connect("ours")) as plain,
        closing(connect("floor")) as by_hand,
    ):
        for each in (bare, plain, by_hand):
            write(each, TABLE)
            write(each, FILL.format(ROWS))
        tracked = sql.track(plain)
        turns = [
            (write(tracked, ONE_ROW), write(bare, ONE_ROW), write_ahead_and_write(by_hand, scratch / "floor"))
            for _ in range(WRITES)
        ]
        ours, baseline, floor = map(statistics.median, zip(*turns, strict=True))
        Figure(f"{engine}: a one-row write", ours, baseline, 3.0 if engine == "PostgreSQL" else 2.0).show()
        Figure(f"{engine}: its floor, a bare write with one synced append", floor, baseline, None).show()

        def undo() -> None:
            problem = books.move(last)
            assert problem is None, problem

        rounds, memory = [], peak_memory()
        for _ in range(ROUNDS):
            tidy(bare), tidy(tracked)
            write(tracked, ONE_ROW)  # An undo may have removed what a tracked connection sets up.
            times = [seconds(lambda side=side: write(side, EVERY_ROW)) for side in (bare, tracked)]
            last = books.effects[-1]
            tidy(tracked)
            rounds.append((*times, seconds(undo)))
        baseline, ours, undone = map(statistics.median, zip(*rounds, strict=True))
        grown = peak_memory() - memory
        Figure(f"{engine}: an update of {ROWS:,} rows", ours, baseline, 3.0).show()
        Figure(f"{engine}: its undo, beside the bare update", undone, baseline, 3.0).show()
        Figure(f"{engine}: growth of peak memory in both, beside 50 MB", grown, 50e6, 1.0, "bytes").show()


def vacuum(connection: Any) -> None:
    connection.autocommit = True
    connection.execute("vacuum analyze items")
    connection.autocommit = False


def run(scratch: Path) -> None:
    with running_postgres(fsync=True) as server:
        compare("PostgreSQL", lambda _: psycopg.connect(server.new_database().url), vacuum, scratch / "postgres")
    compare("SQLite", lambda name: sqlite3.connect(scratch / f"{name}.db"), lambda _: None, scratch / "sqlite")
