"""Unreadable files, failing writes, a damaged store, limits and kills: each is named, and nothing is lost."""

import random
import resource
import subprocess
import sys

import pytest

from support.checks.trees import tree, write
from support.harness.project import kill, until
from support.paths import TESTS
from support.system.privileges import drop_overrides
from support.system.store_damage import damage
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.path_locks import PathLock
from takeback.store.system.file_locks import locked

pytest_plugins = ["support.in_process.file_run"]
pytestmark = pytest.mark.on_disk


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
def test_what_cannot_be_read_is_named_each_time_and_is_no_obstacle_if_untouched(file_run, path, mode):
    write(file_run, {"d/f": "f", "d/sub/g": "g"})
    (file_run / path).chmod(mode)
    file_run.undo_cleanly(file_run.act("echo new > new"))
    assert list(file_run.capture().unprotected) == [str(file_run / path)]
    (file_run / path).chmod(0o700)
    assert file_run.capture().unprotected == {}


@pytest.mark.parametrize("agent", ["echo agent > d/f", "echo agent > d/new", "rm -r d/sub", "mkdir d/sub/new"])
def test_changes_inside_a_folder_that_the_agent_closed_are_not_claimed_as_reverted(file_run, agent):
    write(file_run, {"d/f": "f", "d/sub/g": "g"})
    before, mode = tree(file_run), (file_run / "d").stat().st_mode
    changeset = file_run.act(f"{agent}; chmod 0 d")
    assert "cannot be read" in file_run.problems(file_run.undo(changeset, force=True))
    (file_run / "d").chmod(mode)
    opened = tree(file_run)
    assert file_run.stuck(file_run.undo(changeset)) == {"d"}
    forced = file_run.undo_cleanly(changeset, force=True)
    assert tree(file_run) == before
    file_run.redo(forced)
    assert tree(file_run) == opened


def test_a_folder_that_was_only_closed_is_reverted_by_opening_it(file_run):
    write(file_run, {"d/f": "f"})
    mode, changeset = (file_run / "d").stat().st_mode, file_run.act("chmod 0 d")
    (file_run / "d").chmod(mode)
    assert file_run.undo_cleanly(changeset).receipt.changes == {}


def test_a_file_too_large_to_store_is_never_deleted(file_run):
    file_run.configure(max_file_size=10)
    write(file_run, {"grown": "small"})
    changeset = file_run.act("mkdir made; echo more than ten bytes | tee grown made/large")
    after = tree(file_run)
    assert file_run.stuck(file_run.undo(changeset, force=True)) == {"grown", "made", "made/large"}
    assert tree(file_run) == after


LIMITED_REVERT = """
import resource, sys
from pathlib import Path
from support.in_process.file_run import FileRun
from takeback.effects.files.changeset import Changeset

file_run = FileRun(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
changeset = Changeset.load(file_run.blobs, sys.argv[2])
print(file_run.problems(file_run.revert(changeset, attempt=Path(sys.argv[1], "limited"))))
"""


def revert_with_small_files_only(file_run, changeset):
    command = [sys.executable, "-c", LIMITED_REVERT, file_run.path.parent, changeset.save()]
    tests = str(TESTS)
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


def test_a_failed_write_keeps_the_only_copy_of_a_moved_file(file_run):
    write(file_run, {"d/large": "line\n" * 400_000})
    before, changeset = tree(file_run), file_run.act("mv d moved")
    assert "d/large: it could not be written" in revert_with_small_files_only(file_run, changeset)
    assert tree(file_run)["moved/large"] == before["d/large"]
    file_run.undo_cleanly(changeset)
    assert tree(file_run) == before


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


def test_a_large_file_with_one_damaged_chunk_is_not_half_written(file_run):
    contents = random.Random(0).randbytes(2_500_000)
    write(file_run, {"large": contents})
    changeset = file_run.act("echo agent > large")
    after = tree(file_run)
    damage(file_run.home, contents[2 << 20 :])
    assert "large: its stored copy is damaged" in file_run.problems(file_run.undo(changeset))
    assert tree(file_run) == after


def test_what_a_revert_replaces_is_stored_again_if_its_copy_is_damaged(file_run):
    changeset = file_run.act("echo precious > new")
    damage(file_run.home, b"precious\n")
    file_run.redo(file_run.undo_cleanly(changeset))
    assert (file_run / "new").read_text() == "precious\n"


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


def test_too_many_files_are_refused_before_any_is_read(file_run):
    file_run.configure(max_files=5)
    write(file_run, {f"d{number}/f": str(number) for number in range(6)})
    with pytest.raises(TakebackError, match="more than 5 files"):
        file_run.capture(check_limits=True)
    assert not list(file_run.home.glob("store/packs/*.pack"))


def test_the_store_never_captures_itself(file_run):
    file_run.roots = [str(file_run.home.parent)]
    first = file_run.capture().snapshot
    assert first.get(str(file_run.path)) and not first.get(str(file_run.home))
    assert first.changes_to(file_run.capture().snapshot) == {}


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
from support.in_process.file_run import FileRun

file_run = FileRun(sys.argv[1])
file_run.blobs.commit = lambda: os.kill(os.getpid(), signal.SIGKILL)
file_run.capture()
"""


def test_a_snapshot_killed_before_its_commit_does_not_spoil_the_next(file_run):
    write(file_run, {f"f{number}": str(number) for number in range(20)})
    killed = subprocess.run([sys.executable, "-c", KILLED_CAPTURE, file_run.path.parent], cwd=str(TESTS))
    assert killed.returncode == -9 and next(file_run.home.glob("store/packs/*.pack")).stat().st_size
    file_run.round_trip("rm ./*")
