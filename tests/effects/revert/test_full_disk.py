"""What a full disk interrupts is finished, or mended by the next request."""

import errno
import os
from unittest.mock import patch

import pytest

from support.checks.trees import tree, write
from support.in_process.hosted_run import HostedRun, run_on
from support.system.superuser import as_root
from takeback.activities.run_activities import _checkpoint
from takeback.contract.policy.settings import Policy
from takeback.control.runs import start
from takeback.effects.files import describe
from takeback.effects.files.changeset import Changeset
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs import log
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import no_progress
from takeback.supervision.process import control

pytest_plugins = ["support.in_process.file_run"]
pytestmark = pytest.mark.on_disk


def test_a_checkpoint_mends_a_hand_back_that_could_not_be_stored(tmp_path):
    project, policy = tmp_path.resolve() / "project", Policy()
    write(project, {"file": "as it was"})
    run = StoredRun.create(Home(tmp_path / "home"), start.attached_spec(str(project), policy))
    start.take_first_snapshot(run, policy, no_progress)
    control.freeze(run)
    no_room = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with patch.object(log, "write_all", side_effect=no_room), pytest.raises(OSError):
        control.release(run)

    _checkpoint(run, {"label": None, "request": "1"})
    write(project, {"file": "edited"})
    _checkpoint(run, {"label": None, "request": "2"})
    ended = [entry for batch in run.log.read(0) for entry in batch["entries"] if entry["type"] == "ended"]
    assert ["file" in entry["effect"]["summary"] for entry in ended] == [True]

    control.freeze(run)
    _checkpoint(run, {"label": None, "request": "2"})  # An attempt that Temporal had given up on.
    assert run.log.state().gate == "held"


def on_a_small_disk(file_run, with_store):
    """A run whose workspace lies on 16 MB."""
    disk = file_run.beside("small") if with_store else file_run.path
    disk.mkdir(exist_ok=True)
    file_run.sh(f"mount -t tmpfs -o size=16m none {disk}")
    small = type(file_run)(disk) if with_store else file_run
    write(small, {"edited": "old\n" * 5000, "gone/deleted": "deleted\n", "log": "log\n"})
    small.configure()
    small.capture(check_limits=True)
    return small


@pytest.mark.parametrize("with_store", [False, True])
@pytest.mark.parametrize(
    "filling",
    [
        "cat /dev/zero > filler",
        "cat /dev/urandom > filler",
        "cat /dev/urandom >> log",
        "mkdir many; split -b 100k /dev/urandom many/",
    ],
)
@as_root
def test_a_rollback_frees_what_has_filled_the_disk(file_run, filling, with_store):
    small = on_a_small_disk(file_run, with_store)
    before, snapshot = tree(small), small.capture().snapshot.save()
    small.sh(f"echo new > edited; rm -r gone; {filling} || true")
    assert not os.statvfs(small).f_bavail
    with Blobs(Home(small.home)) as small.blobs:
        found = small.capture(only_what_fits=True)
        undone = small.revert(small.reload(Changeset.between(small.blobs, snapshot, found.snapshot)))
    assert not undone.stuck, small.problems(undone)
    assert tree(small) == before
    assert bool(undone.plan.discarded) == (with_store and "urandom" in filling)


@as_root
def test_a_filler_too_large_to_store_goes_but_not_one_that_was_moved_in_or_written_since(file_run):
    on_a_small_disk(file_run, with_store=False)
    file_run.sh("mkdir data; head -c 2M /dev/zero > data/precious")
    file_run.configure(max_file_size=1 << 20, ignore=["data/"])
    changeset = file_run.act("mv data/precious .; head -c 2M /dev/zero > touched; cat /dev/zero > filler || true")
    file_run.sh("echo mine 1<> touched")
    undone = file_run.undo(changeset)
    assert file_run.stuck(undone) == {"precious", "touched"} and not (file_run / "filler").exists()
    assert describe.notes(undone.plan, str(file_run.path)) == ["filler: it had filled the disk, and no copy is kept"]


@as_root
def test_a_restore_that_has_no_room_names_the_file(file_run):
    on_a_small_disk(file_run, with_store=False)
    before, changeset = tree(file_run), file_run.act("rm edited")
    file_run.sh("cat /dev/zero > mine || true")
    assert file_run.problems(file_run.revert(changeset)) == "edited: it could not be written: No space left on device"
    file_run.sh("rm mine")
    file_run.undo_cleanly(changeset)
    assert tree(file_run) == before


@as_root
def test_a_run_records_a_command_that_has_filled_the_disk_and_says_that_the_filler_is_gone_for_good(file_run):
    small = on_a_small_disk(file_run, with_store=True)
    before, run = tree(small), HostedRun(run_on(small))
    run.records(lambda: small.sh("echo new > edited; cat /dev/urandom > filler || true"))
    assert run.ask("rollback") == "ok" and run.result().complete and tree(small) == before
    assert "filler: it had filled the disk, and no copy is kept" in run.result().notes
