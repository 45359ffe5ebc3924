"""The store gives back what it was given, or says that it cannot."""

import os
import stat
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from support.checks.trees import write
from support.system.store_damage import damage
from takeback.contract.errors import TakebackError
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.home import Home
from takeback.store.path_locks import PathLock
from takeback.store.runs.log import BATCHES_PER_READ, RunLog
from takeback.store.snapshots.chunks import CHUNK, stored_bytes
from takeback.store.system.process_id import identify, own_id

pytest_plugins = ["support.in_process.file_run"]


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def put(home, *contents):
    with Blobs(home) as blobs:
        digests = blobs.put_many(contents)
        blobs.commit()
    return digests


def get(home, *digests):
    with Blobs(home) as blobs:
        return [blobs.get(digest) for digest in digests]


def packs(folder):
    return list(folder.glob("store/packs/*.pack"))


def stored_size(folder):
    return sum(pack.stat().st_size for pack in packs(folder))


def test_blobs_outlive_their_writer_in_one_pack_and_are_stored_once(home):
    digests = put(home, b"", b"one", b"one") + put(home, b"two")
    size = stored_size(home.path)
    put(home, b"one", b"two")
    assert get(home, *digests) == [b"", b"one", b"one", b"two"]
    assert (len(packs(home.path)), stored_size(home.path)) == (1, size)


def test_what_was_never_committed_takes_no_room(home):
    with Blobs(home) as blobs:
        digest = blobs.put(b"draft")
        assert blobs.get(digest) == b"draft"
    assert stored_size(home.path) == 0
    with pytest.raises(Damaged, match="missing"):
        get(home, digest)


def test_writers_at_the_same_time_lose_nothing(home):
    contents = [[f"{writer} {number}".encode() * 50 for number in range(20)] + [b"shared"] for writer in range(12)]
    with ThreadPoolExecutor(4) as pool:
        digests = list(pool.map(lambda some: put(Home(home.path), *some), contents))
    assert [get(home, *some) for some in digests] == contents


@pytest.mark.parametrize("tail", [b"", b"torn", bytes(100)])
def test_a_lost_index_is_rebuilt_from_the_packs(home, tail):
    digests = put(home, b"one", b"two")
    for contents in (b"three", b"four"):
        with packs(home.path)[0].open("ab") as pack:
            pack.write(tail)
        (home.path / "store/packs/index.db").unlink()
        digests += put(home, contents)
    assert get(home, *digests) == [b"one", b"two", b"three", b"four"]


def test_a_damaged_index_says_what_to_do(home):
    put(home, b"one")
    (home.path / "store/packs/index.db").write_bytes(b"garbage" * 1000)
    with pytest.raises(TakebackError, match="Move it aside"):
        Blobs(home)


def test_a_truncated_pack_costs_only_the_blobs_past_the_cut(home):
    first, last = put(home, b"first", b"last")
    os.truncate(packs(home.path)[0], stored_size(home.path) - 1)
    with pytest.raises(Damaged):
        get(home, last)
    put(home, b"last")
    assert get(home, first, last) == [b"first", b"last"]


@pytest.mark.parametrize("fault", ["emptied", "deleted", "spoilt"])
def test_the_next_snapshot_after_damage_stores_the_files_again(file_run, fault, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)  # So that the stat cache trusts files this new.
    write(file_run, {"d/a": "contents"})
    entry = file_run.capture().snapshot.get(str(file_run / "d/a"))
    if fault == "spoilt":
        damage(file_run.home, b"contents")
        with pytest.raises(Damaged):
            stored_bytes(file_run.blobs, entry)
    else:
        pack = packs(file_run.home)[0]
        pack.unlink() if fault == "deleted" else os.truncate(pack, 0)
    with Blobs(Home(file_run.home)) as file_run.blobs:
        assert stored_bytes(file_run.blobs, file_run.capture().snapshot.get(str(file_run / "d/a"))) == b"contents"


def test_a_damaged_stat_cache_is_ignored(file_run):
    write(file_run, {"d/a": "a"})
    roots = file_run.capture().snapshot.roots
    (cache,) = (file_run.home / "store/cache").iterdir()
    cache.write_bytes(cache.read_bytes()[:-5])
    assert file_run.capture().snapshot.roots == roots


@pytest.mark.parametrize("size", [CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK])
def test_a_file_around_the_size_of_a_chunk_comes_back(file_run, size):
    write(file_run, {"random": Random(0).randbytes(size), "zeros": bytes(size)})
    file_run.round_trip("rm random zeros")


def test_appending_to_a_large_file_stores_about_what_was_appended(file_run):
    write(file_run, {"large": Random(0).randbytes(8 * CHUNK + 100)})
    file_run.capture()
    size = stored_size(file_run.home)
    file_run.round_trip("echo more >> large")
    assert stored_size(file_run.home) - size < 10_000


def test_a_large_file_goes_through_without_being_held_in_memory(file_run):
    with (file_run / "large").open("wb") as file:
        file.truncate(64 * CHUNK)
    tracemalloc.start()
    try:
        file_run.undo_cleanly(file_run.act("rm large"))
        assert tracemalloc.get_traced_memory()[1] < 16 * CHUNK
    finally:
        tracemalloc.stop()
    assert (file_run / "large").stat().st_size == 64 * CHUNK


def test_the_store_is_for_its_owner_alone_under_any_umask(home):
    earlier = os.umask(0)
    try:
        put(home, b"one")
    finally:
        os.umask(earlier)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (home.path, *home.path.rglob("*"))} == {0o600, 0o700}


def test_a_store_of_another_format_is_refused(home):
    write(home.path, {"store/format.json": '{"format": 99, "id": "x"}'})
    with pytest.raises(TakebackError, match="format 99"):
        Blobs(home)


def record(run_log, text):
    with run_log.transaction() as log:
        log.add("noticed", text=text)


def recorded(run_log):
    found, offset = [], 0
    while batches := run_log.read(offset):
        found += [(batch["number"], batch["entries"][0]["text"]) for batch in batches]
        offset = batches[-1]["end"]
    return found


@pytest.mark.parametrize("text", ["short", "long" * 20_000], ids=["short", "long"])
@pytest.mark.parametrize("lost", [1, 30])
@pytest.mark.parametrize("whole", [0, 2])
def test_a_torn_last_line_of_the_log_is_ignored_and_then_replaced(tmp_path, whole, lost, text):
    run_log = RunLog(tmp_path / "log")
    for _ in range(whole + 1):
        record(run_log, text)
    os.truncate(run_log.path, run_log.path.stat().st_size - lost)
    earlier = [(number + 1, text) for number in range(whole)]
    assert (recorded(run_log), run_log.state().batch) == (earlier, whole)
    record(run_log, "next")
    assert recorded(run_log) == [*earlier, (whole + 1, "next")]


def test_a_damaged_line_of_the_log_is_an_error(tmp_path):
    run_log = RunLog(tmp_path / "log")
    record(run_log, "first")
    run_log.path.write_bytes(run_log.path.read_bytes().replace(b"first", b"fir5t"))
    with pytest.raises(TakebackError, match="checksum"):
        run_log.read(0)


def test_a_transaction_that_fails_records_nothing(tmp_path):
    run_log = RunLog(tmp_path / "log")
    with pytest.raises(KeyError), run_log.transaction() as log:
        log.begin_action("label", "files")
        raise KeyError
    assert (recorded(run_log), run_log.state().actions) == ([], 0)


def test_batches_of_writers_at_the_same_time_are_numbered_without_a_gap(tmp_path):
    run_log, texts = RunLog(tmp_path / "log"), [f"{number:03}" for number in range(BATCHES_PER_READ + 20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: record(run_log, text), texts))
    numbers, found = zip(*recorded(run_log), strict=True)
    assert (list(numbers), sorted(found)) == (list(range(1, len(texts) + 1)), texts)


@pytest.mark.parametrize("path", ["/p/a", "/p", "/p/a/b", "/"])
def test_a_lock_covers_its_path_with_its_parents_and_children(home, path):
    other = PathLock(home, "two", "second", "launch")
    with PathLock(home, "one", "first", "launch").held(["/p/a"]):
        with pytest.raises(TakebackError, match="Run first is working in /p/a"):
            other.acquire([path], [own_id()])
        other.check(["/p/ab", "/p/b"])
        PathLock(home, "one", "first", "revert").check([path])
    other.acquire([path], [own_id()])


def test_a_lock_lapses_with_the_last_of_its_holders(home):
    other = PathLock(home, "two", "second", "launch")
    with subprocess.Popen([sys.executable, "-Sc", "input()"], stdin=subprocess.PIPE) as holder:
        PathLock(home, "one", "first", "launch").acquire(["/p"], [None, identify(holder.pid)])
        with pytest.raises(TakebackError):
            other.check(["/p"])
        holder.kill()
    other.acquire(["/p"], [own_id()])
