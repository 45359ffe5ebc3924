"""Reading a store back."""

import random
import sqlite3
from contextlib import closing

import pytest

from support.in_process.gc_runs import gc_home  # noqa: F401
from support.system.store_damage import damage
from takeback.store.blobs.store import digest_of
from takeback.store.maintenance.verify import verify
from takeback.store.snapshots.chunks import CHUNK

# ruff: noqa: F811

LARGE = random.Random(1).randbytes(CHUNK + 50)


@pytest.fixture
def runs(gc_home):
    one, other = gc_home.start("one", {"deep/a": b"shared", "large": LARGE}), gc_home.start("other", {"b": b"shared"})
    one.act({"deep/a": None, "large": None})
    other.act({"b": b"its own"})
    return one, other


def paths(found):
    return {damage.run_id: damage.paths for damage in found.affected}


def test_damage_is_traced_to_each_run_and_path_until_it_is_mended(gc_home, runs):
    one, other = runs
    assert verify(gc_home.home).ok
    [pack] = gc_home.packs.glob("*.pack")
    sound = pack.read_bytes()
    damage(gc_home.home.path, LARGE[CHUNK:])
    assert paths(verify(gc_home.home)) == {one.id: [f"{one.path}/large"]}
    damage(gc_home.home.path, b"shared")
    found = verify(gc_home.home)
    assert found.lost[digest_of(b"shared")] == ("damaged", pack.name)
    assert paths(found) == {one.id: [f"{one.path}/deep/a", f"{one.path}/large"], other.id: [f"{other.path}/b"]}

    pack.write_bytes(sound)
    assert (found := verify(gc_home.home)).ok and "2 blobs" in found.mended[0]


@pytest.mark.parametrize("claims", [True, False])
@pytest.mark.parametrize("with_the_index", [True, False])
def test_a_lost_pack_is_found_out_even_if_the_index_has_forgotten_it(gc_home, runs, with_the_index, claims):
    for run in () if claims else runs:
        run.forget_claims()
    for path in gc_home.packs.glob("*" if with_the_index else "*.pack"):
        path.unlink()
    found = verify(gc_home.home)
    assert paths(found).keys() == {run.id for run in runs}
    assert {what for what, _ in found.lost.values()} == {"missing"}


def spoil_the_head(path):
    path.write_bytes(b"junk" * 25 + path.read_bytes()[100:])


def spoil_a_page(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * 4096 + data[8192:])


def spoil_rows(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE blobs SET offset = offset + 1 WHERE digest = ?", (digest_of(b"shared"),))
        db.execute("DELETE FROM blobs WHERE digest != ?", (digest_of(b"shared"),))


@pytest.mark.parametrize("spoil", [spoil_the_head, spoil_a_page, spoil_rows, lambda path: path.unlink()])
def test_a_damaged_index_is_rebuilt(gc_home, runs, spoil):
    spoil(gc_home.packs / "index.db")
    assert (found := verify(gc_home.home)).ok and found.mended
    assert not verify(gc_home.home).mended
    for run in runs:
        run.roll_back()


@pytest.mark.parametrize("length", [0, 70, 1 << 31])
def test_a_damaged_header_costs_a_rebuilt_index_only_its_own_blob(gc_home, runs, length):
    [pack] = gc_home.packs.glob("*.pack")
    data = pack.read_bytes()
    at = data.find(digest_of(b"shared")) + 32
    pack.write_bytes(data[:at] + length.to_bytes(4, "little") + data[at + 4 :])
    (gc_home.packs / "index.db").unlink()
    assert verify(gc_home.home).lost.keys() <= {digest_of(b"shared")}
    assert gc_home.has(b"its own")


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("log", lambda data: data.replace(b"entries", b"entrees", 1), "log is damaged at line 1."),
        ("log", lambda data: data.partition(b"\n")[2], "log is damaged at line 1."),
        ("log", None, "log is missing."),
        ("spec.json", lambda data: data[:-5], "spec.json is damaged: it is not valid JSON."),
        ("spec.json", lambda data: b"{}", "spec.json is damaged: it is not a run's spec."),
        ("spec.json", None, "spec.json is missing."),
    ],
)
def test_a_damaged_record_is_named_and_gc_keeps_its_run(gc_home, runs, name, spoil, words):
    path = runs[0].run.folder / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    [damage] = verify(gc_home.home).affected
    assert damage.problems == [f"{path.parent}/{words}"]
    gc_home.gc(retention=1e-9, max_size=1)
    assert path.parent.exists() and gc_home.has(LARGE[CHUNK:])


def test_half_a_last_line_is_no_damage(gc_home, runs):
    with (runs[0].run.folder / "log").open("ab") as log:
        log.write(b'0000 {"entr')
    assert verify(gc_home.home).ok
