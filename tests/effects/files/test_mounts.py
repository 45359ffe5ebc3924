"""A mount that the run did not begin with is named and never entered. One that goes away is no deletion."""

import os
from contextlib import closing

import pytest

from support.checks.trees import tree, whole_tree, write
from support.in_process.hosted_run import HostedRun, run_on
from support.system.superuser import as_root
from takeback.effects.tracking.workspace import Workspace
from takeback.store.snapshots.watcher import Watcher

pytest_plugins = ["support.in_process.file_run"]
pytestmark = pytest.mark.on_disk


@pytest.fixture
def photos(file_run):
    write(file_run.beside("photos"), {"one.jpg": "irreplaceable", "album/two.jpg": "also"})
    write(file_run, {"a": "old", "spot/under": "beneath", "file": "beneath"})
    return file_run.beside("photos")


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("point", "agent"),
    [
        ("new dir", "mkdir 'new dir'; mount --bind ../photos 'new dir'"),
        ("spot", "mount --bind ../photos spot"),
        ("spot", "mount -t tmpfs none spot; echo irreplaceable > spot/f"),
        ("file", "mount --bind ../photos/one.jpg file"),
        ("made/deep", "mkdir -p made/deep; mount --bind ../photos made/deep"),
    ],
)
@as_root
def test_a_new_mount_is_named_and_never_entered(file_run, photos, point, agent, force):
    before, outside = tree(file_run), tree(photos)
    changeset = file_run.act(f"echo new > a; {agent}")
    mounted = tree(file_run / point)
    undone = file_run.undo(changeset, force)
    why = "not protected, because something was mounted there after the run began. Unmount it, and ask again"
    assert file_run.problems(undone) == f"{point}: {why}"
    assert (tree(photos), tree(file_run / point), (file_run / "a").read_text()) == (outside, mounted, "old")
    assert not any(b"irreplaceable" in pack.read_bytes() for pack in file_run.home.glob("store/packs/*.pack"))
    file_run.sh(f"umount '{point}'")
    file_run.undo_cleanly(changeset.only(undone.stuck))
    assert tree(file_run) == before


@pytest.mark.parametrize("point", ["made", "made/mine", "made/__pycache__", "made/__pycache__/inner", "spot", "."])
@as_root
def test_what_a_person_has_mounted_since_is_not_written_in_even_by_force(file_run, photos, point):
    outside, changeset = tree(photos), file_run.act("mkdir made; echo x | tee made/one.jpg spot/one.jpg; rm spot/under")
    file_run.sh(f"mkdir -p {point}; mount --bind ../photos {file_run.path}/{point}")
    file_run.undo(changeset, force=True)
    assert tree(photos) == outside


@pytest.mark.parametrize("agent", ["umount spot", "umount spot; rm -r spot", "umount spot; mount -t tmpfs none spot"])
@as_root
def test_a_mount_that_goes_away_is_not_restored_as_files(file_run, photos, agent):
    file_run.sh("mount --bind ../photos spot")
    file_run.configure()
    before, changeset = tree(file_run), file_run.act(agent)
    after = tree(file_run)
    undone = file_run.undo(changeset, force=True)
    assert "spot" in file_run.stuck(undone) and "mounted there" in file_run.problems(undone)
    assert tree(file_run) == after
    file_run.sh("umount spot || mkdir -p spot; mount --bind ../photos spot")
    file_run.undo_cleanly(changeset)
    assert tree(file_run) == before


@as_root
def test_mounts_that_the_run_began_with_are_protected(file_run, photos):
    write(file_run.beside("etc"), {"config": "setting"})
    file_run.sh("mount --bind ../photos spot; mount --bind ../etc/config file")
    file_run.configure()
    file_run.round_trip("rm -r spot/*; echo other > file", lambda _: (tree(photos), tree(file_run.beside("etc"))))


@as_root
def test_the_watcher_does_not_enter_a_new_mount(file_run, photos):
    with closing(Watcher(file_run.scope)) as watcher:
        first = watcher.capture(file_run.blobs, file_run.roots).snapshot
        file_run.sh("mount --bind ../photos spot")
        assert list(watcher.capture(file_run.blobs, file_run.roots).unprotected) == [os.fspath(file_run / "spot")]
        file_run.sh("umount spot")
        assert first.changes_to(watcher.capture(file_run.blobs, file_run.roots).snapshot) == {}


@as_root
def test_unmounting_a_new_mount_is_no_change_unless_something_is_written_beneath(file_run, photos):
    file_run.sh("mount --bind ../photos spot")
    assert file_run.act("umount spot", timed=True).changes == {}
    file_run.sh("mount --bind ../photos spot")
    assert file_run.stuck(file_run.undo(file_run.act("umount spot; echo new > spot/under", timed=True))) == {"spot"}


@as_root
def test_a_run_knows_the_mounts_that_it_began_with_and_those_of_what_it_tracks_later(file_run, photos):
    file_run.sh("mount -t tmpfs none spot; mkdir ../later new")
    run = HostedRun(run_on(file_run))
    file_run.sh("mount -t tmpfs none ../later; mount --bind ../photos new; echo old | tee spot/f ../later/f")
    outside = tree(photos)
    with run.workspace.run.log.transaction() as log:
        Workspace(run.workspace.run).track(log, [str(file_run.beside("later"))])
    run.records(lambda: file_run.sh("rm spot/f ../later/f"))
    assert run.ask("rollback") == "ok" and run.result().complete
    assert file_run.sh("cat spot/f ../later/f") == "old\nold" and tree(photos) == outside
    assert not any(b"irreplaceable" in pack.read_bytes() for pack in file_run.home.glob("store/packs/*.pack"))


@pytest.mark.parametrize("point", ["target/mine", "__pycache__"])
@as_root
def test_a_mount_among_build_outputs_is_not_cleared_with_them(file_run, photos, point):
    write(file_run, {"m.py": "old", "../photos/m.cpython-311.pyc": "mine"})
    tag = "echo Signature: 8a477f597d28d172789f06886806bc55 > target/CACHEDIR.TAG"
    outside, changeset = whole_tree(photos), file_run.act(f"echo new > m.py; mkdir target; {tag}; touch target/out")
    file_run.sh(f"mkdir {point}; mount --bind ../photos {point}")
    file_run.undo(changeset, force=True)
    assert whole_tree(photos) == outside and (file_run / "m.py").read_text() == "old"
