"""The watcher beside a full scan that has a store of its own, and so knows nothing from before."""

import errno
import mmap
import os
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path
from random import Random

import pytest

from support.checks.trees import write
from support.generators.random_trees import RandomEditor
from support.harness.project import until
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.snapshots import capture, watcher
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.stat_cache import trusted_stamp
from takeback.store.snapshots.trees import FILE, Snapshot
from takeback.store.system import inotify

pytest_plugins = ["support.in_process.file_run"]

SEEDS = range(int(os.environ.get("RANDOM_TREES", "6")))


class Watched:
    def __init__(self, file_run):
        self.file_run, self.watcher = file_run, watcher.Watcher(file_run.scope)
        self._other_home = Home(file_run.path.parent / "other-home")

    def capture(self):
        self.folders_entered = 0
        with Blobs(Home(self.file_run.home)) as blobs:
            return self.watcher.capture(blobs, self.file_run.roots, self._count)

    def _count(self, phase, done, total):
        self.folders_entered += phase == "Scanning"

    def check(self, script=None):
        if script:
            self.file_run.sh(script)
        found = self.capture()
        shutil.rmtree(self._other_home.store_folder("cache"))
        with Blobs(self._other_home) as blobs, Blobs(Home(self.file_run.home)) as own:
            expected = capture.capture(blobs, self.file_run.scope, self.file_run.roots)
            stored = Snapshot(own, found.snapshot.roots)
            assert stored.changes_to(expected.snapshot) == {}
            assert (stored.roots, found.unprotected) == (expected.snapshot.roots, expected.unprotected)
            for _, entry in stored.walk(self.file_run.roots[0]):
                assert entry.kind != FILE or len(stored_bytes(own, entry)) == entry.size
        return stored.roots

    def let_stamps_age(self):
        (marker := self.file_run.path.parent / "now").touch()
        # A time that happens to be round looks like that of a coarse clock, and takes longer.
        statuses = [path.lstat() for path in (marker, self.file_run.path, *self.file_run.path.rglob("*"))]
        until(lambda: all(trusted_stamp(status, time.time_ns()) for status in statuses))


@pytest.fixture
def watched(file_run, monkeypatch):
    monkeypatch.setattr("takeback.store.blobs.packs.sync_file", lambda fd: None)
    file_run.configure(ignore=["ignored/", "*.log"], max_file_size=100_000)
    made = Watched(file_run)
    with closing(made.watcher):
        yield made


def watches_held():
    infos = [Path("/proc/self/fdinfo", fd) for fd in os.listdir("/proc/self/fdinfo")]
    return sum(info.read_text().count("inotify wd:") for info in infos if info.exists())


def limit_watches(monkeypatch, left):
    real, allowed = inotify.Inotify.watch, iter(range(left))

    def watch(self, fd):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(self, fd)

    monkeypatch.setattr(inotify.Inotify, "watch", watch)


def link_a_file(random, root):
    paths = sorted(path for path in root.path.rglob("*") if not path.is_symlink())
    with suppress(IndexError, FileExistsError, PermissionError):
        folder = random.choice([path for path in paths if path.is_dir()])
        os.link(random.choice([path for path in paths if path.is_file()]), folder / "link")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes_give_what_a_full_scan_gives(file_run, watched, monkeypatch, seed):
    random = Random(seed)
    scribbler = RandomEditor(random, file_run, "agent")
    scribbler.change(30)
    if seed % 3 == 2:
        limit_watches(monkeypatch, random.randrange(40))
    monkeypatch.setattr(watcher, "WORTH_SAVING", random.choice([1, 1 << 18]))
    for _ in range(12):
        if random.randrange(4) == 0:
            watched.let_stamps_age()
        watched.check()
        assert watches_held() == len(list(os.walk(file_run))) or (seed % 3 == 2 and not watches_held())
        scribbler.change(random.randrange(12))
        if seed % 2:
            link_a_file(random, file_run)
        if random.randrange(6) == 0:
            watched.watcher.close()  # It starts again from the stat cache that it left.
    watched.watcher.close()
    assert watches_held() == 0
    assert file_run.capture().snapshot.roots == watched.check()


def test_changes_during_a_scan_are_in_the_next_snapshot(file_run, watched):
    scribbler = RandomEditor(Random(0), file_run, "agent")
    scribbler.change(40)
    for _ in range(10):
        scribbler.change(3)
        with Blobs(Home(file_run.home)) as blobs:
            watched.watcher.capture(blobs, file_run.roots, lambda *progress: scribbler.change(1))
        watched.check()


def test_only_the_folders_above_a_change_are_looked_into(file_run, watched):
    write(file_run, {f"{top}/{sub}/file": "text" for top in ("a", "b", "ignored") for sub in "cde"})
    watched.let_stamps_age()
    watched.check()
    assert watched.folders_entered == watches_held() == 9
    watched.check("echo more >> ignored/c/file; cat a/*/file")
    assert watched.folders_entered == 0
    watched.check("echo more >> a/c/file")
    assert watched.folders_entered == 3


def test_folders_that_are_swapped_replaced_or_out_of_reach(file_run, watched):
    write(file_run, {f"{top}/sub/deep/file": top for top in "ab"})
    watched.let_stamps_age()
    for script in [
        "true",
        "mv a c; mv b a; mv c b",
        "echo 1 >> a/sub/deep/file",
        "mv a ../away; echo 2 >> ../away/sub/deep/file; mkdir ../away/sub/new; mv ../away a",
        "mv a old; mkdir a; mv old/sub a/sub; echo 3 > a/sub/new/file",
        "rm -r b; mkdir -p b/sub/deep",
        "echo 4 > b/sub/deep/file",
        "mv b ignored",
        "echo 5 >> ignored/sub/deep/file; mv ignored b",
        "chmod 0 a/sub",
        "chmod 400 a/sub",
        "chmod 700 a/sub; chmod 0 a/sub/deep/file; head -c 100001 /dev/zero > b/sub/large",
        "true",
        "touch b/PG_VERSION b/postmaster.pid",
        "echo 6 >> b/sub/deep/file",
        "rm b/postmaster.pid",
        "echo 7 >> b/sub/deep/file; chmod 600 a/sub/deep/file; chmod 700 .",
        "git init -q; git add -A; git commit -qm first",
        "git checkout -qb other; git rm -rq b; git commit -qm second; git gc -q; git checkout -q -",
    ]:
        watched.check(script)


def test_roots_that_come_go_and_are_replaced(file_run, watched):
    write(file_run, {"sub/file": "text"})
    watched.check()
    file_run.roots += [str(file_run.path.parent / "above/tracked"), str(file_run.path.parent / "file")]
    watched.check()
    watched.check("mkdir -p ../above/tracked/sub; echo 1 | tee ../file ../above/tracked/sub/file")
    watched.let_stamps_age()
    watched.check()
    watched.check("mv ../above ../old; cp -r ../old ../above; echo 2 | tee ../file ../above/tracked/sub/file")
    watched.check("echo 3 >> ../above/tracked/sub/file; rm ../file")
    watched.check("rm -r ../above/tracked; echo 4 > ../above/tracked")
    assert watches_held() == 2


def test_hard_links_and_memory_maps(file_run, watched):
    write(file_run, {"a/file": "text", "b/other": "text", "c/other": "text"})
    for script in ["true", "ln a/file b/link; echo 1 >> b/link", "echo 2 >> a/file", "echo 3 >> b/link; rm -r b"]:
        watched.check(script)
        watched.let_stamps_age()
        watched.check("touch a/new b/new || true")
    with (file_run / "a/file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = 1
    watched.check()
    with (file_run / "c/mapped").open("w+b") as file:
        file.truncate(100)
        with mmap.mmap(file.fileno(), 0) as memory:
            watched.let_stamps_age()
            watched.check()
            memory[0] = 1
            watched.check()


def test_events_lost_to_an_overflow_lose_no_change(file_run, watched):
    write(file_run, {"noisy/a": "", "noisy/b": "", "quiet/sub/file": "text", "gone/file": "text"})
    watched.let_stamps_age()
    watched.check()
    files = [os.fspath(file_run / "noisy" / name) for name in "ab"]  # The kernel merges an event with its like.
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(files[number % 2])
    watched.check("echo 1 >> quiet/sub/file; rm -r gone; mkdir -p gone/new")
    watched.check("echo 2 > gone/new/file")


def test_a_full_scan_finds_what_no_event_told_and_reads_nothing_else(file_run, watched, monkeypatch):
    write(file_run, {"a/file": "text"})
    watched.let_stamps_age()
    watched.check()
    write(file_run, {f"b/{number}": "text" for number in range(watcher.WORTH_SAVING // watcher.COST_OF_A_FILE)})
    file_run.sh("ln a/file ../outside; echo more >> ../outside")
    watched.let_stamps_age()
    unaware = watched.capture().snapshot.roots
    read, real = [], capture.open_for_reading
    monkeypatch.setattr(capture, "open_for_reading", lambda path: read.append(path) or real(path))
    assert file_run.capture().snapshot.roots != unaware
    assert read == [os.fsencode(file_run / "a/file")]


def test_a_failed_snapshot_and_a_damaged_store_leave_nothing_trusted(file_run, watched, monkeypatch):
    def disk_full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    watched.check("mkdir a b; echo 1 > a/file")
    file_run.sh("echo 2 > b/file")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Blobs, "commit", disk_full)
        watched.capture()
    watched.check()
    for pack in (file_run.home / "store/packs").glob("*.pack"):
        pack.unlink()
    watched.check()


def test_a_file_system_that_others_can_write_to_is_scanned_in_full(watched, monkeypatch):
    monkeypatch.setattr(inotify, "LOCAL_FILE_SYSTEMS", set())
    watched.check("mkdir a")
    watched.check("echo 1 > a/file")
    assert watches_held() == 0
