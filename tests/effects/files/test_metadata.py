"""Owners, groups, ACLs and extended attributes come back. Where they cannot, nobody gains access, and it is stuck."""

import errno
import os
import stat
from contextlib import suppress

import pytest

from support.checks.trees import attributes, whole_tree, write
from support.system.killed_revert import revert_until_killed
from support.system.superuser import (
    ACL,
    CAPABILITIES,
    DEFAULT_ACL,
    MAY_BIND_LOW_PORTS,
    OTHER,
    OTHERS,
    acl,
    as_ordinary_user,
    as_root,
)
from takeback.effects.files import patch, writer

pytest_plugins = ["support.in_process.file_run"]
pytestmark = pytest.mark.on_disk


def furnish(file_run):
    write(file_run, {"secret": "secret\n", "tool": "tool\n", "d/tagged": "tagged\n"})
    file_run.sh(f"ln -s secret link; mkfifo pipe; chown -h {OTHER}:{OTHERS} tool link pipe d; chmod 6755 tool")
    os.setxattr(file_run / "secret", ACL, acl())
    os.setxattr(file_run / "tool", CAPABILITIES, MAY_BIND_LOW_PORTS)
    os.setxattr(file_run / "d/tagged", "user.colour", b"\0red")
    os.setxattr(file_run / "d", DEFAULT_ACL, acl(7, 5, 7))
    file_run.sh("chmod 2775 d; chmod 400 d/tagged")


def facts(path):
    status = os.lstat(path)
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, attributes(path)


@pytest.mark.parametrize(
    "agent",
    [
        "echo more | tee -a secret tool d/tagged",
        "rm -r ./*",
        "sed -i s/t/T/ secret tool d/tagged",
        "chown -hR 77:78 .",
        "chgrp 78 secret",
        "chmod -R a+rwx .",
        "mv d e; mv secret e",
    ],
)
@as_root
def test_all_of_a_file_comes_back(file_run, agent):
    furnish(file_run)
    file_run.round_trip(agent, whole_tree)


@pytest.mark.parametrize("path", ["file", "folder", "."])
@pytest.mark.parametrize(("name", "value"), [(ACL, acl(7, 0, 5)), ("user.note", b"new"), ("user.old", None)], ids=str)
def test_a_change_of_an_acl_or_an_attribute_alone_is_a_change(file_run, path, name, value):
    write(file_run, {"file": "same", "folder/f": "same"})
    os.setxattr(file_run / path, "user.old", b"old")
    mtime = (file_run / "file").stat().st_mtime_ns
    agent = (
        (lambda: os.setxattr(file_run / path, name, value)) if value else lambda: os.removexattr(file_run / path, name)
    )
    file_run.round_trip(agent, whole_tree)
    assert (file_run / "file").stat().st_mtime_ns == mtime


@as_root
def test_a_diff_names_the_metadata_that_changed(file_run):
    write(file_run, {"file": "same"})
    changeset = file_run.act(
        lambda: (os.chown(file_run / "file", OTHER, -1), os.setxattr(file_run / "file", "user.a", b""))
    )
    (shown,) = patch.patches(file_run.blobs, list(changeset.changes.items()), str(file_run.path))
    assert shown.lines == ["old owner 0:0", f"new owner {OTHER}:0", "changed attribute user.a"]


def test_a_persons_later_attribute_stays_and_a_later_acl_conflicts_with_the_actions_mode(file_run):
    write(file_run, {"a": "old\n", "b": "old\n"})
    changeset = file_run.act("echo new > a; chmod 600 b")
    os.setxattr(file_run / "a", "user.tag", b"mine")
    os.setxattr(file_run / "b", ACL, acl())
    theirs = facts(file_run / "b")
    assert file_run.stuck(file_run.undo(changeset)) == {"b"}
    assert ((file_run / "a").read_text(), attributes(file_run / "a")) == ("old\n", {"user.tag": b"mine"})
    assert facts(file_run / "b") == theirs


def test_what_the_system_or_a_sync_client_puts_on_new_files_is_no_conflict(file_run):
    changeset = file_run.act("echo new > new")
    os.setxattr(file_run / "new", "user.com.dropbox.attrs", b"x")
    os.setxattr(file_run / "new", "user.com.apple.provenance", b"x")
    file_run.undo_cleanly(changeset)
    assert os.listdir(file_run) == []


@as_root
def test_nothing_is_inherited_from_a_folder_and_no_temporary_file_is_ever_wider(file_run, monkeypatch):
    file_run.sh("mkdir -m 750 d d/inner; echo secret > d/file; mkfifo d/pipe; chmod 640 d/file d/pipe")
    file_run.sh(f"chgrp {OTHERS} d; chmod g+s d")
    os.setxattr(file_run / "d", DEFAULT_ACL, acl(7, 7, 7, 7))
    before, changeset = whole_tree(file_run), file_run.act("rm -r d/*")
    looks = []

    def looking(call):
        def wrapped(*arguments, **options):
            for path in (file_run / "d").iterdir():
                with suppress(FileNotFoundError):  # Another thread has just renamed it.
                    looks.append(facts(path))
            return call(*arguments, **options)

        return wrapped

    for name in ("chmod", "chown", "setxattr", "removexattr", "rename", "write"):
        monkeypatch.setattr(os, name, looking(getattr(os, name)))
    file_run.undo_cleanly(changeset)
    monkeypatch.undo()
    assert whole_tree(file_run) == before
    assert any(ACL in found for *_, found in looks), "nothing was inherited in the first place"
    for mode, _, group, found in looks:
        assert not mode & 0o77 or (not mode & 0o27 and group == 0 and ACL not in found)


@as_root
def test_without_root_a_file_returns_with_no_more_access_and_is_stuck(file_run):
    write(file_run, {"setuid": "a", "grouped": "b", "listed": "c", "capable": "d", "own": "e", "plain": "f"})
    file_run.sh(f"chown {OTHER} setuid plain; chmod 4755 setuid; chgrp {OTHERS} grouped listed; chmod 2664 grouped")
    os.setxattr(file_run / "listed", ACL, acl(other=4))
    os.setxattr(file_run / "capable", CAPABILITIES, MAY_BIND_LOW_PORTS)
    before, changeset = whole_tree(file_run), file_run.act("rm ./*")
    with as_ordinary_user():
        for force in (False, False, True):
            undone = file_run.undo(changeset, force)
            assert file_run.stuck(undone) == {"setuid", "grouped", "listed", "capable", "plain"}
            assert f"setuid: its owner ({OTHER}) and mode (4755) could not be restored" in file_run.problems(undone)
            owned = f"plain: its owner ({OTHER}) could not be restored, and its mode was 0644. Set them, and ask again"
            assert owned in file_run.problems(undone)
    assert file_run.sh("cat setuid grouped listed capable own") == "abcde"
    assert facts(file_run / "setuid") == (0o755, 0, 0, {})
    assert facts(file_run / "grouped") == (0o644, 0, 0, {})
    assert facts(file_run / "listed") == (0o600, 0, 0, {})
    file_run.sh(f"chown {OTHER} plain")
    with as_ordinary_user():
        assert "plain" not in file_run.stuck(file_run.undo(changeset))
    file_run.undo_cleanly(changeset, force=True)
    assert whole_tree(file_run) == before


def test_where_the_disk_refuses_an_acl_only_the_owner_has_access(file_run, monkeypatch):
    write(file_run, {"secret": "old"})
    os.setxattr(file_run / "secret", ACL, acl())
    before, changeset = whole_tree(file_run), file_run.act("echo more >> secret")
    after = whole_tree(file_run)

    def refuse(*arguments, **options):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    with monkeypatch.context() as patched:
        patched.setattr(os, "setxattr", refuse)
        undone = file_run.revert(changeset)
    assert file_run.problems(undone) == "secret: its ACL and mode (0660) could not be restored. Set them, and ask again"
    assert (file_run / "secret").read_text() == "old" and facts(file_run / "secret")[::3] == (0o600, {})
    file_run.redo(undone)
    assert whole_tree(file_run) == after
    file_run.undo_cleanly(changeset)
    assert whole_tree(file_run) == before


@pytest.mark.parametrize("agent", ["echo more >> theirs", ": > theirs", "mv theirs moved"])
@as_root
def test_without_root_a_colleagues_file_in_a_shared_folder_comes_back_as_theirs(file_run, agent):
    write(file_run, {"theirs": "their work\n"})
    file_run.sh(f"chown {OTHER} theirs; chmod 664 theirs")
    with as_ordinary_user():
        file_run.round_trip(agent, whole_tree)


@as_root
def test_a_colleagues_git_files_are_no_reason_to_be_stuck(file_run):
    file_run.sh(f"git init -q --shared; touch a; git add a; chown {OTHER} .git/index")
    with as_ordinary_user():
        file_run.undo_cleanly(file_run.act("touch b; git add b"))
    assert file_run.sh("git ls-files") == "a"


@as_root
def test_a_kill_in_the_middle_of_overwriting_is_mended_by_the_next_try(file_run, monkeypatch):
    write(file_run, {"theirs": "their work\n" * 200_000})
    file_run.sh(f"chown {OTHER} theirs; chmod 664 theirs")
    before, changeset = whole_tree(file_run), file_run.act("echo agent > theirs")
    after, attempt, write_all = whole_tree(file_run), file_run.new_attempt(), writer.write_all

    def write_and_die(fd, data):
        write_all(fd, data[:1000])
        writer.os.left = 0
        writer.os.open  # noqa: B018 - the kill

    with as_ordinary_user():
        with monkeypatch.context() as patched:
            patched.setattr(writer, "write_all", write_and_die)
            revert_until_killed(file_run, changeset, False, attempt, 100)
        assert (file_run / "theirs").stat().st_size == 1000
        finished = file_run.revert(changeset, attempt=attempt)
        assert not finished.stuck and whole_tree(file_run) == before
        file_run.redo(finished)
    assert whole_tree(file_run) == after
