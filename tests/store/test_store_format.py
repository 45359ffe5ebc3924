"""What release 0.3.0 has stored, with no metadata, opens whole in format 2."""

import json
import os
import struct
import tarfile

import pytest

from support.checks.trees import whole_tree, write
from support.harness import releases
from support.system.superuser import ACL, OTHER, acl, as_root
from takeback.contract.errors import TakebackError
from takeback.effects.files.changeset import Changeset
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.maintenance import backup, reachability
from takeback.store.snapshots.trees import FOLDER

pytest_plugins = ["support.in_process.file_run"]


def snapshot_in_format_1(file_run):
    snapshot = file_run.capture().snapshot

    def old_ref(entry):
        if entry.kind != FOLDER:
            return entry.ref
        children = [(name, child, old_ref(child)) for name, child in sorted(snapshot.children(entry).items())]
        return file_run.blobs.put(
            b"".join(
                struct.pack("<BHQHH", ord(child.kind), child.mode, child.size, len(name), len(ref)) + name + ref
                for name, child, ref in children
            )
        )

    return file_run.blobs.put_json({path: [*each[:3], old_ref(each).hex()] for path, each in snapshot.roots.items()})


def test_a_home_of_format_1_keeps_its_id_and_its_blobs_and_gets_a_number_that_its_release_refuses(tmp_path):
    with tarfile.open(releases.FOLDER / "0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, [each for each in archive if each.name.startswith("home/store")], filter="tar")
    marker = tmp_path / "home/store/format.json"
    old = json.loads(marker.read_text())
    with Blobs(home := Home(tmp_path / "home")) as blobs:
        roots = [digest for run in (home.path / "store/runs").iterdir() for digest in reachability.roots_of(run)]
        assert len({blobs.get(bytes(digest)) for digest in reachability.walk(blobs, roots, _Once())}) > 50
    assert (old["format"], json.loads(marker.read_text())) == (1, {"format": 2, "id": old["id"]})


class _Once(set):
    def is_first(self, digest):
        size = len(self)
        self.add((bytes(digest), reachability.part_of(digest)))
        return len(self) > size


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_backup_of_an_earlier_format_opens_and_one_of_a_later_does_not(tmp_path, number):
    summary = backup.back_up(Home(tmp_path / "home"), tmp_path / "copy").folder / backup.SUMMARY
    fields = json.loads(summary.read_text())
    assert fields["format"] == 2
    summary.write_text(json.dumps({**fields, "format": number}))
    if number == 3:
        with pytest.raises(TakebackError, match="later release"):
            backup.Backup.open(summary.parent)
    else:
        backup.Backup.open(summary.parent).unpack(tmp_path / "restored")
        assert Home(tmp_path / "restored").id == Home(tmp_path / "home").id


@as_root
def test_an_open_action_sees_only_real_changes_and_its_revert_keeps_owners_and_acls(file_run):
    write(file_run, {"edited": "old", "d/same": "same", "d/linked": "same"})
    file_run.sh(f"chown -R {OTHER} .; ln d/linked twin; chmod 4755 d/same")
    for name in ("edited", "d"):
        os.setxattr(file_run / name, ACL, acl(7, 0, 7))
    before, snapshot = whole_tree(file_run), snapshot_in_format_1(file_run)
    file_run.sh("echo more >> edited; chmod 750 d")
    changeset = file_run.reload(Changeset.between(file_run.blobs, snapshot, file_run.capture().snapshot))
    assert changeset.changes.keys() == {f"{file_run.path}/edited", f"{file_run.path}/d"}
    file_run.undo_cleanly(changeset)
    assert whole_tree(file_run) == before


def test_a_file_whose_owner_was_not_recorded_does_not_return_setuid(file_run):
    file_run.sh("echo program > tool; chmod 4755 tool")
    snapshot = snapshot_in_format_1(file_run)
    file_run.sh("rm tool")
    changeset = Changeset.between(file_run.blobs, snapshot, file_run.capture().snapshot)
    assert "tool: it is not setuid" in file_run.problems(file_run.undo(changeset))
    assert file_run.sh("stat -c %a tool; cat tool") == "755\nprogram"
    file_run.sh("chmod u+s tool")
    file_run.undo_cleanly(changeset)
