"""A large tree is checked by several processes, and once at a command's start. Here a few files count as large."""

# ruff: noqa: F811

import json
import subprocess
import sys
import time

import pytest

from support.checks.trees import next_tick
from support.in_process.file_run import file_run  # noqa: F401
from support.in_process.journaled_run import journaled  # noqa: F401
from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking import state_records
from takeback.store.snapshots import stat_cache

# In a process of its own, because one with threads forks no helper.
SHARED_CHECK = """
import json, os, signal, sys, time
from pathlib import Path
from takeback.store.system import forked_work

forked_work._spare_cores = lambda: 2
parent, folder = os.getpid(), Path(sys.argv[1])

def work(share):
    if os.getpid() != parent:
        (folder / str(share)).touch()
        if share == 5:
            os.kill(os.getpid(), signal.SIGKILL)
    return share * share

def meanwhile():
    while not (folder / "19").exists():
        time.sleep(0.01)

print(json.dumps(forked_work.map_shares(work, range(20), meanwhile)))
"""


def test_every_share_is_done_although_a_helper_is_killed(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", SHARED_CHECK, tmp_path], timeout=60)
    assert json.loads(printed) == [number * number for number in range(20)]


@pytest.fixture
def large(file_run, monkeypatch):
    monkeypatch.setattr(stat_cache, "LARGE", 10)
    file_run.sh("for n in $(seq 200); do mkdir -p $n/in; echo $n > $n/in/file; done")
    next_tick()
    file_run.capture()


def test_each_change_in_a_large_tree_is_found(file_run, large):
    changed = file_run.act("echo x >> 1/in/file; rm 77/in/file; touch 200/new")
    assert {path.removeprefix(f"{file_run.path}/") for path in changed.changes} == {
        "1/in/file",
        "77/in/file",
        "200/new",
    }


@pytest.mark.parametrize("is_fresh", [True, False])
def test_a_command_begins_from_the_first_snapshot_only_while_that_is_fresh(file_run, large, journaled, is_fresh):
    run = journaled()
    first = json.loads((run.run.folder / "first.json").read_text())
    assert 0 < first["freshUntil"] < time.time_ns() + 10**9
    state_records.note_first(run.run, first["left"]["snapshot"], time.time_ns() + 10**12 * is_fresh)
    file_run.sh("touch before")
    changes = Changeset.load(file_run.blobs, run.act("touch during").effect.ref).changes
    assert (f"{file_run.path}/before" in changes) == is_fresh
    file_run.sh("touch between")
    changes = Changeset.load(file_run.blobs, run.act("touch later").effect.ref).changes
    assert list(changes) == [f"{file_run.path}/later"]
