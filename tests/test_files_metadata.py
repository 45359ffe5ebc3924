"""Owners, groups, ACLs and extended attributes come back. Where they cannot, nobody gains access, and it is stuck."""

import errno
import os
import stat
from contextlib import suppress

import pytest

from support.killing import revert_until_killed
from support.superuser import (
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
from support.trees import attributes, whole_tree, write
from takeback.effects.files import patch, writer

pytest_plugins = ["support.bench"]


def furnish(bench):
    write(bench, {"secret": "secret\n", "tool": "tool\n", "d/tagged": "tagged\n"})
    bench.sh(f"ln -s secret link; mkfifo pipe; chown -h {OTHER}:{OTHERS} tool link pipe d; chmod 6755 tool")
    os.setxattr(bench / "secret", ACL, acl())
    os.setxattr(bench / "tool", CAPABILITIES, MAY_BIND_LOW_PORTS)
    os.setxattr(bench / "d/tagged", "user.colour", b"\0red")
    os.setxattr(bench / "d", DEFAULT_ACL, acl(7, 5, 7))
    bench.sh("chmod 2775 d; chmod 400 d/tagged")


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
def test_all_of_a_file_comes_back(bench, agent):
    furnish(bench)
    bench.round_trip(agent, whole_tree)


@pytest.mark.parametrize("path", ["file", "folder", "."])
@pytest.mark.parametrize(("name", "value"), [(ACL, acl(7, 0, 5)), ("user.note", b"new"), ("user.old", None)], ids=str)
def test_a_change_of_an_acl_or_an_attribute_alone_is_a_change(bench, path, name, value):
    write(bench, {"file": "same", "folder/f": "same"})
    os.setxattr(bench / path, "user.old", b"old")
    mtime = (bench / "file").stat().st_mtime_ns
    agent = (lambda: os.setxattr(bench / path, name, value)) if value else lambda: os.removexattr(bench / path, name)
    bench.round_trip(agent, whole_tree)
    assert (bench / "file").stat().st_mtime_ns == mtime


@as_root
def test_a_diff_names_the_metadata_that_changed(bench):
    write(bench, {"file": "same"})
    changeset = bench.act(lambda: (os.chown(bench / "file", OTHER, -1), os.setxattr(bench / "file", "user.a", b"")))
    (shown,) = patch.patches(bench.blobs, list(changeset.changes.items()), str(bench.path))
    assert shown.lines == ["old owner 0:0", f"new owner {OTHER}:0", "changed attribute user.a"]


def test_a_persons_later_attribute_stays_and_a_later_acl_conflicts_with_the_actions_mode(bench):
    write(bench, {"a": "old\n", "b": "old\n"})
    changeset = bench.act("echo new > a; chmod 600 b")
    os.setxattr(bench / "a", "user.tag", b"mine")
    os.setxattr(bench / "b", ACL, acl())
    theirs = facts(bench / "b")
    assert bench.stuck(bench.undo(changeset)) == {"b"}
    assert ((bench / "a").read_text(), attributes(bench / "a")) == ("old\n", {"user.tag": b"mine"})
    assert facts(bench / "b") == theirs


def test_what_the_system_or_a_sync_client_puts_on_new_files_is_no_conflict(bench):
    changeset = bench.act("echo new > new")
    os.setxattr(bench / "new", "user.com.dropbox.attrs", b"x")
    os.setxattr(bench / "new", "user.com.apple.provenance", b"x")
    bench.undo_cleanly(changeset)
    assert os.listdir(bench) == []


@as_root
def test_nothing_is_inherited_from_a_folder_and_no_temporary_file_is_ever_wider(bench, monkeypatch):
    bench.sh("mkdir -m 750 d d/inner; echo secret > d/file; mkfifo d/pipe; chmod 640 d/file d/pipe")
    bench.sh(f"chgrp {OTHERS} d; chmod g+s d")
    os.setxattr(bench / "d", DEFAULT_ACL, acl(7, 7, 7, 7))
    before, changeset = whole_tree(bench), bench.act("rm -r d/*")
    looks = []

    def looking(call):
        def wrapped(*arguments, **options):
            for path in (bench / "d").iterdir():
                with suppress(FileNotFoundError):  # Another thread has just renamed it.
                    looks.append(facts(path))
            return call(*arguments, **options)

        return wrapped

    for name in ("chmod", "chown", "setxattr", "removexattr", "rename", "write"):
        monkeypatch.setattr(os, name, looking(getattr(os, name)))
    bench.undo_cleanly(changeset)
    monkeypatch.undo()
    assert whole_tree(bench) == before
    assert any(ACL in found for *_, found in looks), "nothing was inherited in the first place"
    for mode, _, group, found in looks:
        assert not mode & 0o77 or (not mode & 0o27 and group == 0 and ACL not in found)


@as_root
def test_without_root_a_file_returns_with_no_more_access_and_is_stuck(bench):
    write(bench, {"setuid": "a", "grouped": "b", "listed": "c", "capable": "d", "own": "e", "plain": "f"})
    bench.sh(f"chown {OTHER} setuid plain; chmod 4755 setuid; chgrp {OTHERS} grouped listed; chmod 2664 grouped")
    os.setxattr(bench / "listed", ACL, acl(other=4))
    os.setxattr(bench / "capable", CAPABILITIES, MAY_BIND_LOW_PORTS)
    before, changeset = whole_tree(bench), bench.act("rm ./*")
    with as_ordinary_user():
        for force in (False, False, True):
            undone = bench.undo(changeset, force)
            assert bench.stuck(undone) == {"setuid", "grouped", "listed", "capable", "plain"}
            assert f"setuid: its owner ({OTHER}) and mode (4755) could not be restored" in bench.problems(undone)
            owned = f"plain: its owner ({OTHER}) could not be restored, and its mode was 0644. Set them, and ask again"
            assert owned in bench.problems(undone)
    assert bench.sh("cat setuid grouped listed capable own") == "abcde"
    assert facts(bench / "setuid") == (0o755, 0, 0, {})
    assert facts(bench / "grouped") == (0o644, 0, 0, {})
    assert facts(bench / "listed") == (0o600, 0, 0, {})
    bench.sh(f"chown {OTHER} plain")
    with as_ordinary_user():
        assert "plain" not in bench.stuck(bench.undo(changeset))
    bench.undo_cleanly(changeset, force=True)
    assert whole_tree(bench) == before


def test_where_the_disk_refuses_an_acl_only_the_owner_has_access(bench, monkeypatch):
    write(bench, {"secret": "old"})
    os.setxattr(bench / "secret", ACL, acl())
    before, changeset = whole_tree(bench), bench.act("echo more >> secret")
    after = whole_tree(bench)

    def refuse(*arguments, **options):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    with monkeypatch.context() as patched:
        patched.setattr(os, "setxattr", refuse)
        undone = bench.revert(changeset)
    assert bench.problems(undone) == "secret: its ACL and mode (0660) could not be restored. Set them, and ask again"
    assert (bench / "secret").read_text() == "old" and facts(bench / "secret")[::3] == (0o600, {})
    bench.redo(undone)
    assert whole_tree(bench) == after
    bench.undo_cleanly(changeset)
    assert whole_tree(bench) == before


@pytest.mark.parametrize("agent", ["echo more >> theirs", ": > theirs", "mv theirs moved"])
@as_root
def test_without_root_a_colleagues_file_in_a_shared_folder_comes_back_as_theirs(bench, agent):
    write(bench, {"theirs": "their work\n"})
    bench.sh(f"chown {OTHER} theirs; chmod 664 theirs")
    with as_ordinary_user():
        bench.round_trip(agent, whole_tree)


@as_root
def test_a_colleagues_git_files_are_no_reason_to_be_stuck(bench):
    bench.sh(f"git init -q --shared; touch a; git add a; chown {OTHER} .git/index")
    with as_ordinary_user():
        bench.undo_cleanly(bench.act("touch b; git add b"))
    assert bench.sh("git ls-files") == "a"


@as_root
def test_a_kill_in_the_middle_of_overwriting_is_mended_by_the_next_try(bench, monkeypatch):
    write(bench, {"theirs": "their work\n" * 200_000})
    bench.sh(f"chown {OTHER} theirs; chmod 664 theirs")
    before, changeset = whole_tree(bench), bench.act("echo agent > theirs")
    after, attempt, write_all = whole_tree(bench), bench.new_attempt(), writer.write_all

    def write_and_die(fd, data):
        write_all(fd, data[:1000])
        writer.os.left = 0
        writer.os.open  # noqa: B018 - the kill

    with as_ordinary_user():
        with monkeypatch.context() as patched:
            patched.setattr(writer, "write_all", write_and_die)
            revert_until_killed(bench, changeset, False, attempt, 100)
        assert (bench / "theirs").stat().st_size == 1000
        finished = bench.revert(changeset, attempt=attempt)
        assert not finished.stuck and whole_tree(bench) == before
        bench.redo(finished)
    assert whole_tree(bench) == after
