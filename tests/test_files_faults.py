"""Unreadable files, failing writes, a damaged store, limits and kills: each is named, and nothing is lost."""

import os
import random
import resource
import subprocess
import sys

import pytest

from support.damage import damage
from support.privileges import drop_overrides
from support.project import kill, until
from support.trees import tree, write
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.path_locks import PathLock
from takeback.store.system.atomic_files import locked

pytest_plugins = ["support.bench"]


@pytest.mark.usefixtures("shared_server")
def test_an_unreadable_file_is_named_and_no_older_copy_stands_in(project):
    write(project, {"private": "older\n", "a": "a\n"})
    project.run("true")
    project.sh("echo newer > private; chmod 200 private")
    ran = project.run("chmod 600 private; echo agent | tee private a", preexec_fn=drop_overrides)
    assert "Not protected: private" in ran.stderr
    assert "private: not protected" in project.json("undo", "--force", expect=3)["problems"][0]["problem"]
    assert project.sh("cat private a") == "agent\na"


@pytest.mark.usefixtures("shared_server")
def test_a_file_that_becomes_unreadable_during_a_run_is_named(project):
    write(project, {"private": "text"})
    project.run("chmod 0 private", preexec_fn=drop_overrides)
    assert "Not protected: private" in str(project.status()["notices"])


@pytest.mark.parametrize(("path", "mode"), [("d/f", 0), ("d", 0), ("d", 0o400), ("d", 0o100)])
def test_what_cannot_be_read_is_named_each_time_and_is_no_obstacle_if_untouched(bench, path, mode):
    write(bench, {"d/f": "f", "d/sub/g": "g"})
    (bench / path).chmod(mode)
    bench.undo_cleanly(bench.act("echo new > new"))
    assert list(bench.capture().unprotected) == [str(bench / path)]
    (bench / path).chmod(0o700)
    assert bench.capture().unprotected == {}


@pytest.mark.parametrize("agent", ["echo agent > d/f", "echo agent > d/new", "rm -r d/sub", "mkdir d/sub/new"])
def test_changes_inside_a_folder_that_the_agent_closed_are_not_claimed_as_reverted(bench, agent):
    write(bench, {"d/f": "f", "d/sub/g": "g"})
    before, mode = tree(bench), (bench / "d").stat().st_mode
    changeset = bench.act(f"{agent}; chmod 0 d")
    assert "cannot be read" in bench.problems(bench.undo(changeset, force=True))
    (bench / "d").chmod(mode)
    opened = tree(bench)
    assert bench.stuck(bench.undo(changeset)) == {"d"}
    forced = bench.undo_cleanly(changeset, force=True)
    assert tree(bench) == before
    bench.redo(forced)
    assert tree(bench) == opened


def test_a_folder_that_was_only_closed_is_reverted_by_opening_it(bench):
    write(bench, {"d/f": "f"})
    mode, changeset = (bench / "d").stat().st_mode, bench.act("chmod 0 d")
    (bench / "d").chmod(mode)
    assert bench.undo_cleanly(changeset).receipt.changes == {}


def test_a_file_too_large_to_store_is_never_deleted(bench):
    bench.configure(max_file_size=10)
    write(bench, {"grown": "small"})
    changeset = bench.act("mkdir made; echo more than ten bytes | tee grown made/large")
    after = tree(bench)
    assert bench.stuck(bench.undo(changeset, force=True)) == {"grown", "made", "made/large"}
    assert tree(bench) == after


LIMITED_REVERT = """
import resource, sys
from pathlib import Path
from support.bench import Bench
from takeback.effects.files.changeset import Changeset

bench = Bench(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
print(bench.problems(bench.revert(Changeset.load(bench.blobs, sys.argv[2]), attempt=Path(sys.argv[1], "limited"))))
"""


def revert_with_small_files_only(bench, changeset):
    command = [sys.executable, "-c", LIMITED_REVERT, bench.path.parent, changeset.save()]
    tests = os.path.dirname(__file__)
    return subprocess.run(command, cwd=tests, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_failed_write_leaves_a_whole_file_deletes_nothing_and_can_be_tried_again(lone_project):
    project = lone_project
    write(project, {"a": "a\n", "large": "line\n" * 2_000_000, "z": "z\n"})
    before = tree(project)
    worker = project.json("up")["pids"]["worker"]
    project.run("echo agent | tee a large new z")
    limits = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
    problem = project.json("rollback", "--yes", expect=3)["problems"][0]["problem"]
    assert "large: it could not be written: File too large" in problem
    found = {path.name: path.read_text() for path in project.path.iterdir()}
    assert found == {"a": "a\n", "large": "agent\n", "new": "agent\n", "z": "z\n"}
    resource.prlimit(worker, resource.RLIMIT_FSIZE, limits)
    project.takeback("rollback", "--yes")
    assert tree(project) == before


def test_a_failed_write_keeps_the_only_copy_of_a_moved_file(bench):
    write(bench, {"d/large": "line\n" * 400_000})
    before, changeset = tree(bench), bench.act("mv d moved")
    assert "d/large: it could not be written" in revert_with_small_files_only(bench, changeset)
    assert tree(bench)["moved/large"] == before["d/large"]
    bench.undo_cleanly(changeset)
    assert tree(bench) == before


def test_a_file_whose_blob_is_damaged_or_missing_is_left_and_named(lone_project):
    project = lone_project
    write(project, {"a": "first\n", "b": "second\n"})
    project.run("echo agent | tee a b")
    damage(project.home, b"first\n")
    assert "a: its stored copy is damaged" in project.json("undo", expect=3)["problems"][0]["problem"]
    assert project.sh("cat a b") == "agent\nsecond"
    for pack in project.home.glob("store/packs/*.pack"):
        pack.unlink()
    failed = project.takeback("undo", "--force", expect=None)
    assert failed.returncode in (1, 3) and "missing" in failed.stdout + failed.stderr
    assert project.sh("cat a b") == "agent\nsecond"


def test_a_large_file_with_one_damaged_chunk_is_not_half_written(bench):
    contents = random.Random(0).randbytes(2_500_000)
    write(bench, {"large": contents})
    changeset = bench.act("echo agent > large")
    after = tree(bench)
    damage(bench.home, contents[2 << 20 :])
    assert "large: its stored copy is damaged" in bench.problems(bench.undo(changeset))
    assert tree(bench) == after


def test_what_a_revert_replaces_is_stored_again_if_its_copy_is_damaged(bench):
    changeset = bench.act("echo precious > new")
    damage(bench.home, b"precious\n")
    bench.redo(bench.undo_cleanly(changeset))
    assert (bench / "new").read_text() == "precious\n"


def test_a_home_folder_is_refused_before_the_agent_starts(project):
    refused = project.run(": > started", env={"HOME": str(project.path)}, expect=125)
    assert "home folder" in refused.stderr and "--workspace" in refused.stderr
    assert not (project / "started").exists()


def test_a_sparse_100_gb_file_is_refused_until_it_is_ignored(project):
    with (project / "disk.img").open("wb") as file:
        file.truncate(100 * 10**9)
    refused = project.run(": > started", expect=125)
    assert "disk.img" in refused.stderr and "ignore" in refused.stderr
    assert not (project / "started").exists()
    write(project, {"takeback.toml": '[workspace]\nignore = ["*.img"]\n'})
    project.run(": > started")
    (project / "disk.img").unlink()


def test_too_many_files_are_refused_before_any_is_read(bench):
    bench.configure(max_files=5)
    write(bench, {f"d{number}/f": str(number) for number in range(6)})
    with pytest.raises(TakebackError, match="more than 5 files"):
        bench.capture(check_limits=True)
    assert not list(bench.home.glob("store/packs/*.pack"))


def test_the_store_never_captures_itself(bench):
    bench.roots = [str(bench.home.parent)]
    first = bench.capture().snapshot
    assert first.get(str(bench.path)) and not first.get(str(bench.home))
    assert first.changes_to(bench.capture().snapshot) == {}


@pytest.mark.long
def test_a_worker_killed_in_a_checkpoint_with_the_lock_leaves_nothing_to_clean_up(lone_project):
    project = lone_project
    write(project, {"a": "old\n"})
    services = project.json("up")
    project.takeback("checkpoint")
    signal = f"--address {services['address']} --workflow-id {project.status()['runId']} --name recovery.checkpoint"
    write(project, {"a": "new\n"})
    edited = tree(project)
    lock = PathLock(Home(project.home), "another", "another", "test")

    def is_locked():
        try:
            lock.check([str(project.path)])
        except TakebackError:
            return True

    # Holding the index stops the worker in the middle of its snapshot.
    with locked(project.home / "store/packs/index.lock"):
        project.sh(f'"$TAKEBACK_TEMPORAL_CLI" workflow signal {signal}')
        until(is_locked)
        kill(services["pids"]["worker"])
    assert tree(project) == edited and not is_locked()
    project.run("echo agent > a")
    project.takeback("undo")
    assert tree(project) == edited


KILLED_CAPTURE = """
import os, signal, sys
from support.bench import Bench

bench = Bench(sys.argv[1])
bench.blobs.commit = lambda: os.kill(os.getpid(), signal.SIGKILL)
bench.capture()
"""


def test_a_snapshot_killed_before_its_commit_does_not_spoil_the_next(bench):
    write(bench, {f"f{number}": str(number) for number in range(20)})
    killed = subprocess.run([sys.executable, "-c", KILLED_CAPTURE, bench.path.parent], cwd=os.path.dirname(__file__))
    assert killed.returncode == -9 and next(bench.home.glob("store/packs/*.pack")).stat().st_size
    bench.round_trip("rm ./*")
