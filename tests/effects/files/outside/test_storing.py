"""Originals outlast a killed tracer and `gc`, follow a checkpoint, and reach no viewer and no shared store."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.checks.trees import tree, write
from support.in_process import outside_run
from takeback.contract.policy.settings import StoreSettings
from takeback.control.cli.main import cli
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.outside.originals import OriginalsWriter
from takeback.effects.tracking.workspace import Workspace
from takeback.store import disk_reserve
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.maintenance import reachability
from takeback.store.maintenance.gc import GarbageCollection
from takeback.store.maintenance.marks import Marks
from takeback.store.shared.manifest import small_files
from takeback.store.shared.uploader import withheld_by

outside = outside_run.outside


def collect_garbage(outside):
    assert not GarbageCollection(Home(outside.store), StoreSettings()).run().warnings


def test_a_killed_tracer_a_failed_recording_and_gc_lose_nothing_and_the_logs_lock_holds_nothing_up(outside):
    write(outside.home, {"small": "small\n", "large": os.urandom(3 << 19)})
    before = tree(outside.home)
    command = outside.begin("read go; rm ~/small ~/large; echo gone; read never", stdin=subprocess.PIPE)
    with outside.run.log.transaction():
        print(file=command.process.stdin, flush=True)
        assert command.process.stdout.readline() == "gone\n"
    os.kill(command.link.pid, signal.SIGKILL)
    command.wait(None)
    collect_garbage(outside)
    with pytest.raises(InterruptedError), outside.run.log.transaction() as log:
        Workspace(outside.run).record_changes(log)
        raise InterruptedError
    collect_garbage(outside)
    action = outside.end()
    outside.act("touch ~/other; rm ~/other")
    collect_garbage(outside)
    outside.undo_cleanly(action)
    assert tree(outside.home) == before
    assert not list(outside.run.folder.rglob("*.contents"))


def test_a_descriptor_from_before_a_checkpoint_writes_in_the_next_action(outside):
    write(outside.home, {"log": "0\n", "twice": "0\n"})
    step = "echo {0} >&3; echo {0} > ~/twice; echo; read go"
    command = outside.begin(f"exec 3>> ~/log; {step.format(1)}; {step.format(2)}", stdin=subprocess.PIPE)
    command.process.stdout.readline()
    first = outside.end(goes_on=True)
    print("\n", file=command.process.stdin, flush=True)
    command.wait()
    outside.undo_cleanly(outside.end())
    assert [(outside.home / name).read_text() for name in ("log", "twice")] == ["0\n1\n", "1\n"]
    outside.undo_cleanly(first)
    assert [(outside.home / name).read_text() for name in ("log", "twice")] == ["0\n", "0\n"]


def test_on_a_nearly_full_disk_what_does_not_fit_is_stuck_and_the_rest_comes_back(outside, monkeypatch):
    write(outside.home, {"first": os.urandom(5 << 20), "second": os.urandom(5 << 20), "small": "small\n"})
    before = tree(outside.home)
    command = outside.begin("read go; rm ~/first ~/second ~/small", stdin=subprocess.PIPE)

    def free_space(path):
        return (16 << 20) - sum(each.stat().st_size for each in outside.store.rglob("*") if each.name != "reserve")

    monkeypatch.setattr(disk_reserve, "free_space", free_space)
    writer = OriginalsWriter(outside.run)  # Ahead of the tracer, whose disk is not full.
    for path in sorted(outside.home.iterdir()):
        writer.before_change(1, str(path), path.lstat(), is_deleted=True)
    writer.close()
    print(file=command.process.stdin, flush=True)
    command.wait()
    action = outside.end()
    monkeypatch.setattr(disk_reserve, "free_space", lambda path: 1 << 40)
    assert "second: not protected, because the disk had no room" in outside.move(action).problem
    assert tree(outside.home) == {name: entry for name, entry in before.items() if name != "second"}


def test_an_export_has_the_originals(outside, tmp_path):
    write(outside.home, {"Documents/a": "first\n"})
    outside.act("echo second > ~/Documents/a; echo new > ~/new")
    outside.act("rm -r ~/Documents")
    arguments = ["export", "--run", "run", "--at", "start", str(tmp_path / "copy")]
    done = CliRunner().invoke(cli, arguments, env={"TAKEBACK_HOME": str(outside.store)})
    assert done.exit_code == 0, done.output
    copy = tmp_path / "copy/takeback-outside" / outside.home.relative_to("/")
    assert tree(copy).keys() == {"", "Documents", "Documents/a"} and (copy / "Documents/a").read_text() == "first\n"


def test_an_upload_has_no_outside_contents_and_another_machine_names_the_paths(outside, tmp_path):
    lines = "".join(f"private {number}\n" for number in range(9))
    write(outside.home, {".bashrc": lines, "large": b"private" * (1 << 18)})
    outside.by_hand("git init -q ~/other; git -C ~/other commit -q --allow-empty -m private; ln -s ~/.bashrc link")
    change = "sed -i 1d ~/.bashrc; rm ~/large; git -C ~/other commit -q --allow-empty -m private; echo shared > a"
    action = outside.act(change)
    outside.by_hand("echo private, later >> ~/.bashrc")
    outside.undo_cleanly(action)
    outside.undo_cleanly(action, redo=True)

    folder = outside.run.folder
    files = [folder / name for name in ("log", "claims", *dict(small_files(folder)))]
    roots = [root for file in files for root in reachability.roots_of(file)]
    with Blobs(outside.run.home) as blobs, Marks(blobs) as visited:
        needed = reachability.walk(blobs, roots, visited, withheld=withheld_by(outside.run))
        sent = [blobs.get(bytes(digest)) for digest in needed]
    assert b"shared\n" in sent
    assert not [data for data in (*sent, *map(Path.read_bytes, files)) if b"private" in data]

    with Blobs(Home(tmp_path / "elsewhere")) as blobs, Marks(blobs) as marks:
        blobs.put_many(sent)
        blobs.commit()
        assert marks.add([reachability.Ref.fromhex(action.effect.ref)])
        changes = Changeset.load(blobs, action.effect.ref).changes
    assert b"not on this machine" in changes[str(outside.home / ".bashrc")].before.ref
    assert changes[str(outside.workspace / "a")].before is None
