"""Restoring a PostgreSQL database that was dropped, beside `createdb` and `pg_restore`, with fsync on."""

import multiprocessing
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import Figure, peak_memory, seconds

from takeback.effects.base.recorder import RunRecorder
from takeback.effects.revert import reverter
from takeback.effects.sql import postgres as engine
from takeback.store.home import Home
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.stored_run import StoredRun

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.in_process.effect_run import EffectRun
from support.servers.postgres import Postgres, running_postgres
from support.servers.postgres_versions import put_on_path

ROUNDS = 3
SIZES = {"10 MB": 40_000, "100 MB": 400_000}
SHOP = """
create table customers (id serial primary key, name text, email text unique, address jsonb);
create table orders (id int, customer int, placed date, note text, total numeric(10, 2)) partition by range (placed);
create table old_orders partition of orders for values from (minvalue) to ('2025-01-01');
create table new_orders partition of orders default;
insert into customers (name, email, address) select 'Customer ' || i, md5(i::text) || '@example.com',
  json_build_object('street', i || ' High Street', 'city', 'Leeds') from generate_series(1, {rows} / 4) i;
insert into orders select i, 1 + i % ({rows} / 4), date '2024-01-01' + i % 700, repeat(md5(i::text) || ', ', 4), i / 7.0
  from generate_series(1, {rows}) i;
alter table orders add primary key (id, placed), add foreign key (customer) references customers;
create index on orders (customer)"""


def own_peak_memory() -> int:
    """On Linux, `getrusage` counts the parent's too."""
    if sys.platform != "linux":
        return peak_memory()
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def revert(home: Path, key: str, stored: StoredEffect) -> tuple[float, int]:
    """In a process of its own, whose peak memory no snapshot has raised."""
    recorder, memory = RunRecorder(StoredRun(Home(home), key)), own_peak_memory()

    def move() -> None:
        problem = reverter.revert_or_redo(recorder, stored, 0, redo=False, force=False).problem
        assert problem is None, problem

    return seconds(move), own_peak_memory() - memory


def compare(server: Postgres, size: str, scratch: Path) -> None:
    database, archive, books = server.new_database(), scratch / "archive", EffectRun(scratch)
    url = database.superuser_url
    database.sql(SHOP.format(rows=SIZES[size]))
    subprocess.run([server.bin / "pg_dump", "--format=custom", f"--file={archive}", url], check=True)

    def drop() -> None:
        database.sql(f"drop database {database.name}", server.url())

    def pg_restore() -> None:
        command = [server.bin / "pg_restore", "--create", "--exit-on-error", f"--dbname={server.url()}", archive]
        subprocess.run(command, check=True)

    rounds = []
    for _ in range(ROUNDS):
        before = engine.snapshot(books.recorder, url, None)
        drop()
        change = engine.changes(books.recorder, url, before, engine.snapshot(books.recorder, url, before))
        assert change
        with books.recorder.log.transaction() as log:
            books.recorder.add_done(log, change, "dropdb")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            ours, grown = apart.submit(revert, scratch / "home", books.run.key, books.effects[-1]).result()
        drop()
        rounds.append((ours, seconds(pg_restore), grown))
    ours, baseline, grown = map(statistics.median, zip(*rounds, strict=True))
    Figure(f"PostgreSQL: restoring a dropped database of {size}, beside pg_restore", ours, baseline, 1.5).show()
    Figure("PostgreSQL: growth of peak memory in that, beside 50 MB", grown, 50e6, 1.0, "bytes").show()


def run(scratch: Path) -> None:
    put_on_path()
    with running_postgres(fsync=True) as server:
        for size in SIZES:
            compare(server, size, scratch / size)
