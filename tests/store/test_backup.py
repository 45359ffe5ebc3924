"""Backing a home up and restoring it, with no Temporal."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from support.in_process.gc_runs import gc_home  # noqa: F401
from support.in_process.sqlite_shop import shop  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.control.operations import restore_home
from takeback.effects.base.localhost import is_at_localhost
from takeback.store.home import Home
from takeback.store.maintenance.backup import Backup, back_up
from takeback.store.maintenance.verify import verify
from takeback.store.runs import restore_markers
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets.vault import Vault
from takeback.store.snapshots.capture import no_progress

# ruff: noqa: F811


def restore(gc_home, copy, name="restored"):
    restore_home.restore(home := Home(gc_home.folder / name), Backup.open(copy), no_progress)
    return home


def code_of(function, *arguments):
    with pytest.raises(TakebackError) as refusal:
        function(*arguments)
    return refusal.value.code


def test_a_backup_beside_writers_and_a_gc_has_all_that_its_logs_name(gc_home):
    going, dice, stop = gc_home.start("going"), random.Random(1), threading.Event()

    def work():
        while not stop.is_set():
            going.act({"a": dice.randbytes(500)})
            going.undo(then_redo=True)
            gc_home.start("brief", {"a": dice.randbytes(500)}).close()
            gc_home.gc()

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            for number in range(5):
                back_up(gc_home.home, copy := gc_home.folder / f"copy-{number}")
                home = restore(gc_home, copy, f"restored-{number}")
                assert (found := verify(home)).ok and not found.mended and home.id == gc_home.home.id
        finally:
            stop.set()
            working.result()
    assert all(path.stat().st_mode & 0o077 == 0 for top in (copy, home.path) for path in (top, *top.rglob("*")))


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 1), (0, 2), (1, 0)])
def test_a_transaction_that_was_moved_since_the_backup_is_never_moved_the_wrong_way(shop, gc_home, before, after):
    """The `EffectRun` stands for a workflow on a cluster, which a restore does not set back."""
    shop.agent("INSERT INTO audit VALUES ('new')")
    effect_run, ways = shop.effect_run, cycle([shop.effect_run.rollback, shop.effect_run.redo])
    assert not any(next(ways)() for _ in range(before))
    back_up(effect_run.run.home, copy := gc_home.folder / "copy")
    assert not any(next(ways)() for _ in range(after))
    effect_run.run, rows, move = StoredRun(restore(gc_home, copy), effect_run.run.key), shop.rows("audit"), next(ways)
    if after % 2:
        assert move() == move(force=True) == [restore_markers.OUTRUN] and shop.rows("audit") == rows
    else:
        assert move() == [] and shop.rows("audit") == ([] if rows else [("new",)])


def test_a_backup_goes_only_where_there_is_nothing(gc_home):
    (taken := gc_home.folder / "taken").mkdir()
    (taken / "store").write_text("somebody's")
    for place in (taken, taken / "store", gc_home.home.path / "copy"):
        assert code_of(back_up, gc_home.home, place) == "bad_destination"
    assert (taken / "store").read_text() == "somebody's"


@pytest.mark.parametrize("name", ["backup.json", "files.jsonl", "store/packs/*.pack", "store/runs/*/log"])
@pytest.mark.parametrize("spoil", [os.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_a_damaged_backup_is_refused_and_leaves_the_home_empty(gc_home, name, spoil):
    gc_home.start("going", {"a": b"a"})
    back_up(gc_home.home, copy := gc_home.folder / "copy")
    spoil(next(copy.glob(name)))
    assert code_of(restore, gc_home, copy) == "bad_backup"
    assert not list(gc_home.folder.glob("restored/st*")) and not list(gc_home.folder.glob("restored/restoring"))


def test_a_restore_that_was_cut_off_is_finished_by_the_next_and_a_third_is_refused(gc_home, monkeypatch):
    gc_home.start("going", {"a": b"a"})
    back_up(gc_home.home, copy := gc_home.folder / "copy")
    with monkeypatch.context() as cut, pytest.raises(KeyboardInterrupt):
        cut.setattr(restore_home, "sync_folder", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        restore(gc_home, copy)
    assert verify(restore(gc_home, copy)).runs == 1
    assert code_of(restore, gc_home, copy) == "home_not_empty"


@pytest.mark.parametrize(
    ("kind", "data", "is_local"),
    [
        ("http.restore", {"url": "http://localhost:8000/items/1"}, True),
        ("http", {"url": "http://[::1]/items"}, True),
        ("http", {"url": "https://${HOST}/items"}, False),
        ("cloud.bucket", {"access": {"endpoint": "https://s3.amazonaws.com"}}, False),
        ("sql.postgres", {"database": "postgresql://%2Fvar%2Frun%2Fpostgresql/shop"}, True),
        ("sql.postgres", {"database": "postgresql:///shop"}, True),
        ("sql.postgres", {"database": "postgresql://db.test:6432/shop"}, False),
        ("sql.sqlite", {"database": "/srv/shop.db"}, False),
    ],
)
def test_only_an_effect_at_localhost_or_a_socket_is_tied_to_its_machine(tmp_path, kind, data, is_local):
    stored = StoredEffect(id="a1", ref="", key="", kind=kind, data=data, summary="")
    assert is_at_localhost(stored, Vault(tmp_path, {"HOST": "api.test"})) == is_local
