"""A mount that the run did not begin with is named and never entered. One that goes away is no deletion."""

import os
from contextlib import closing

import pytest

from support.hosted import Hosted, run_on
from support.superuser import as_root
from support.trees import tree, whole_tree, write
from takeback.effects.tracking.workspace import Workspace
from takeback.store.snapshots.watcher import Watcher

pytest_plugins = ["support.bench"]


@pytest.fixture
def photos(bench):
    write(bench.beside("photos"), {"one.jpg": "irreplaceable", "album/two.jpg": "also"})
    write(bench, {"a": "old", "spot/under": "beneath", "file": "beneath"})
    return bench.beside("photos")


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
def test_a_new_mount_is_named_and_never_entered(bench, photos, point, agent, force):
    before, outside = tree(bench), tree(photos)
    changeset = bench.act(f"echo new > a; {agent}")
    mounted = tree(bench / point)
    undone = bench.undo(changeset, force)
    why = "not protected, because something was mounted there after the run began. Unmount it, and ask again"
    assert bench.problems(undone) == f"{point}: {why}"
    assert (tree(photos), tree(bench / point), (bench / "a").read_text()) == (outside, mounted, "old")
    assert not any(b"irreplaceable" in pack.read_bytes() for pack in bench.home.glob("store/packs/*.pack"))
    bench.sh(f"umount '{point}'")
    bench.undo_cleanly(changeset.only(undone.stuck))
    assert tree(bench) == before


@pytest.mark.parametrize("point", ["made", "made/mine", "made/__pycache__", "made/__pycache__/inner", "spot", "."])
@as_root
def test_what_a_person_has_mounted_since_is_not_written_in_even_by_force(bench, photos, point):
    outside, changeset = tree(photos), bench.act("mkdir made; echo x | tee made/one.jpg spot/one.jpg; rm spot/under")
    bench.sh(f"mkdir -p {point}; mount --bind ../photos {bench.path}/{point}")
    bench.undo(changeset, force=True)
    assert tree(photos) == outside


@pytest.mark.parametrize("agent", ["umount spot", "umount spot; rm -r spot", "umount spot; mount -t tmpfs none spot"])
@as_root
def test_a_mount_that_goes_away_is_not_restored_as_files(bench, photos, agent):
    bench.sh("mount --bind ../photos spot")
    bench.configure()
    before, changeset = tree(bench), bench.act(agent)
    after = tree(bench)
    undone = bench.undo(changeset, force=True)
    assert "spot" in bench.stuck(undone) and "mounted there" in bench.problems(undone)
    assert tree(bench) == after
    bench.sh("umount spot || mkdir -p spot; mount --bind ../photos spot")
    bench.undo_cleanly(changeset)
    assert tree(bench) == before


@as_root
def test_mounts_that_the_run_began_with_are_protected(bench, photos):
    write(bench.beside("etc"), {"config": "setting"})
    bench.sh("mount --bind ../photos spot; mount --bind ../etc/config file")
    bench.configure()
    bench.round_trip("rm -r spot/*; echo other > file", lambda _: (tree(photos), tree(bench.beside("etc"))))


@as_root
def test_the_watcher_does_not_enter_a_new_mount(bench, photos):
    with closing(Watcher(bench.scope)) as watcher:
        first = watcher.capture(bench.blobs, bench.roots).snapshot
        bench.sh("mount --bind ../photos spot")
        assert list(watcher.capture(bench.blobs, bench.roots).unprotected) == [os.fspath(bench / "spot")]
        bench.sh("umount spot")
        assert first.changes_to(watcher.capture(bench.blobs, bench.roots).snapshot) == {}


@as_root
def test_unmounting_a_new_mount_is_no_change_unless_something_is_written_beneath(bench, photos):
    bench.sh("mount --bind ../photos spot")
    assert bench.act("umount spot", timed=True).changes == {}
    bench.sh("mount --bind ../photos spot")
    assert bench.stuck(bench.undo(bench.act("umount spot; echo new > spot/under", timed=True))) == {"spot"}


@as_root
def test_a_run_knows_the_mounts_that_it_began_with_and_those_of_what_it_tracks_later(bench, photos):
    bench.sh("mount -t tmpfs none spot; mkdir ../later new")
    run = Hosted(run_on(bench))
    bench.sh("mount -t tmpfs none ../later; mount --bind ../photos new; echo old | tee spot/f ../later/f")
    outside = tree(photos)
    with run.workspace.run.recorder.transaction() as log:
        Workspace(run.workspace.run).track(log, [str(bench.beside("later"))])
    run.records(lambda: bench.sh("rm spot/f ../later/f"))
    assert run.ask("rollback") == "ok" and run.result().complete
    assert bench.sh("cat spot/f ../later/f") == "old\nold" and tree(photos) == outside
    assert not any(b"irreplaceable" in pack.read_bytes() for pack in bench.home.glob("store/packs/*.pack"))


@pytest.mark.parametrize("point", ["target/mine", "__pycache__"])
@as_root
def test_a_mount_among_build_outputs_is_not_cleared_with_them(bench, photos, point):
    write(bench, {"m.py": "old", "../photos/m.cpython-311.pyc": "mine"})
    tag = "echo Signature: 8a477f597d28d172789f06886806bc55 > target/CACHEDIR.TAG"
    outside, changeset = whole_tree(photos), bench.act(f"echo new > m.py; mkdir target; {tag}; touch target/out")
    bench.sh(f"mkdir {point}; mount --bind ../photos {point}")
    bench.undo(changeset, force=True)
    assert whole_tree(photos) == outside and (bench / "m.py").read_text() == "old"
