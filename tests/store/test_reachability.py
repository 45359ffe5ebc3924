"""Which blobs a run needs."""

import json
import random
from base64 import b64encode, urlsafe_b64encode

import pytest

from takeback.contract.policy.settings import WorkspaceSettings
from takeback.effects.files.changeset import Changeset
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.home import Home
from takeback.store.maintenance.marks import Marks
from takeback.store.maintenance.reachability import roots_of, walk
from takeback.store.snapshots.capture import capture
from takeback.store.snapshots.chunks import CHUNK, file_entry, split
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import FILE, Entry, encode_tree

LARGE = random.Random(1).randbytes(2 * CHUNK + 5)


@pytest.fixture
def blobs(tmp_path):
    with Blobs(Home(tmp_path / "home")) as blobs:
        yield blobs


@pytest.fixture
def reachable(blobs):
    """What no earlier call has come upon."""
    with Marks(blobs) as marks:
        yield lambda roots: list(walk(blobs, roots, marks))


def snapshot(blobs, folder):
    return capture(blobs, SnapshotScope(str(folder), WorkspaceSettings(), str(blobs.home.path)), [str(folder)]).snapshot


def test_a_changeset_leads_to_every_version_and_a_second_walk_only_to_what_is_new(blobs, reachable, tmp_path):
    folder = tmp_path / "work"
    (folder / "deep").mkdir(parents=True)
    (folder / "deep" / "large").write_bytes(LARGE)
    (folder / "note").write_bytes(b"old")
    stranger, before = blobs.put(b"stranger"), snapshot(blobs, folder).save()
    first = reachable(roots_of(before.encode()))
    assert {digest_of(b"old"), *map(digest_of, split(LARGE))} < set(first)
    assert first[-1].hex() == before and stranger not in first

    (folder / "note").write_bytes(b"new")
    ref = Changeset.between(blobs, before, snapshot(blobs, folder)).save()
    blobs.commit()
    second = reachable(roots_of(json.dumps({"ref": ref}).encode()))
    assert len(second) == 4  # The file, its tree, the snapshot and the changeset.
    assert second[0] == digest_of(b"new")


@pytest.mark.parametrize(
    "spell",
    [
        lambda digest: f"json:{digest.hex()}".encode(),
        lambda digest: f"cafe{digest.hex().upper()}".encode(),
        lambda digest: (bytes(32) + digest).hex().encode(),
        b64encode,
        lambda digest: urlsafe_b64encode(digest).rstrip(b"="),
        lambda digest: urlsafe_b64encode(bytes(32) + digest),
    ],
)
def test_a_name_is_found_in_any_spelling_and_at_any_depth(blobs, reachable, spell):
    chunks = file_entry(split(LARGE), 0, blobs.put).ref
    tree = blobs.put(encode_tree({b"a": Entry(FILE, 0, len(LARGE), chunks)}))
    outer = blobs.put(b'["%s"]' % spell(tree))
    blobs.commit()
    found = set(reachable(roots_of(b'{"own": "%s", "sum": "%s"}' % (spell(outer), b"a" * 64))))
    assert found == {outer, tree, chunks, *map(digest_of, split(LARGE))}


def test_a_folder_needs_what_was_stored_on_its_behalf_and_names_across_blocks(blobs, reachable, tmp_path):
    folder = tmp_path / "run"
    with Blobs(blobs.home.on_behalf_of(folder)) as own:
        unnamed = own.put(b"named in no way that can be told")
        own.commit()
    straddling, printed = blobs.put(b"far down"), blobs.put(b"only printed")
    blobs.commit()
    (folder / "log").write_bytes(b" " * ((1 << 20) - 30) + straddling.hex().encode() + b"\n")
    (folder / "output").write_text(printed.hex())
    assert set(reachable(roots_of(folder))) == {unnamed, straddling}
