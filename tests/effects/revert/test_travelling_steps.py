"""A step's effects in the history and in the workers' store, with a new working copy for each piece of work."""

# ruff: noqa: F811

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import markers
import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from support.in_process.travelling_step import RUN_KEY, TravellingStep
from support.servers.http_shop import shop, shops  # noqa: F401
from support.servers.smtp import make_smtp_server, new_mail, smtp_server  # noqa: F401
from takeback import RecoveryPlugin
from takeback.activities.heartbeat import in_thread
from takeback.contract.errors import TakebackError
from takeback.effects import commands, http, mail, sql
from takeback.effects.revert import reverter, stored_steps, travelling_recorder
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.revert.travelling_recorder import NotKept
from takeback.store.home import Home
from takeback.store.shared.step_store import open_store

KEY = "sk_test_0123456789abcdef"
REFUND = {"method": "POST", "url": "/refunds", "json": {"charge": "{response.id}"}}
DELETE = {"method": "DELETE", "url": "/items/{response.id}"}


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


@pytest.fixture
def tables(shop, smtp_server, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    monkeypatch.setattr(travelling_recorder, "_PAUSES", ())
    post = {"host": "127.0.0.1", "port": smtp_server.port, "sender": "shop@a.test"}
    return {"http": {"allow_hosts": [shop.host], "max_attempts": 1}, "mail": post}


@pytest.fixture(params=["store", "codec"])
def step(request, tables, store):
    return TravellingStep(tables, store) if request.param == "store" else TravellingStep(tables, is_encoded=True)


@pytest.fixture
def api(shop):
    with http.track(httpx.Client(base_url=shop.url, headers={"Authorization": f"Bearer {KEY}"})) as client:
        yield client


def test_in_clear_a_body_goes_only_as_digests_which_still_show_an_edit(tables, shop, api):
    step, id = TravellingStep(tables), "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs"
    with step.attempt():
        api.post("/items", json={"id": id, "notes": "private"}, headers={"X-Shop": "tea"}, extensions={"undo": DELETE})
    assert "private" not in str(step.history) and KEY not in str(step.history)

    as_made, shop.items[id] = shop.items[id], json.dumps({"id": id, "notes": "a person's"}).encode()
    assert "has been changed since, in notes" in step.revert()
    shop.items[id] = as_made
    assert step.revert(moves=1) is None and shop.items == {}
    assert shop.seen[-1].headers["x-shop"] == "tea"


@pytest.mark.parametrize(
    "more",
    [
        {"headers": {"X-Api-Key": "written-in-the-code"}},
        {"headers": {"X-Shop": "b81c2f0a9d7e4c55a1b2"}},
        {"params": {"api_key": "written-in-the-code"}},
        {"extensions": {"undo": {**REFUND, "headers": {"Authorization": "Bearer written-in-the-code"}}}},
        {"extensions": {"undo": {**REFUND, "json": {"with": "{response.refund_token}"}}}},
        {"method": "PUT", "url": "/documents/terms", "extensions": {"undo": http.Restore()}},
    ],
)
def test_a_request_that_no_other_worker_could_take_back_is_not_sent(tables, shop, api, more):
    step = TravellingStep(tables)
    with step.attempt(), pytest.raises(TakebackError, match=r"RecoveryPlugin\(store="):
        api.request(**{"method": "POST", "url": "/charges", "json": {}, "extensions": {"undo": REFUND}, **more})
    assert (shop.changes, step.history) == ([], {})


def test_a_worker_without_the_variable_sends_nothing_and_names_it(tables, shop, api, monkeypatch):
    with (step := TravellingStep(tables)).attempt():
        api.post("/charges", json={}, extensions={"undo": REFUND})
    monkeypatch.delenv("SHOP_KEY")
    assert "It needs the variable SHOP_KEY" in step.revert() and shop.refunds == []
    monkeypatch.setenv("SHOP_KEY", "a-rotated-key")
    assert step.revert(moves=1) is None and shop.seen[-1].headers["authorization"] == "Bearer a-rotated-key"


def test_a_later_attempt_recovers_the_reply_that_an_earlier_one_lost(tables, shop, api):
    step, shop.marks_replays, shop.script["POST /charges"] = TravellingStep(tables), True, ["lost"]
    options = {"json": {}, "headers": {"Idempotency-Key": "one"}, "extensions": {"undo": REFUND}}
    with step.attempt(), pytest.raises(httpx.HTTPError):
        api.post("/charges", **options)
    with step.attempt():
        api.post("/charges", **options)
    assert step.revert() is None and shop.refunds == [{"charge": "ch_1"}]


def test_an_effect_that_lands_after_its_revert_is_reverted_again(step, tmp_path):
    with step.attempt() as slow:
        entry = slow.begin(markers.Marker(path=tmp_path / "mark", text="late"), "Mark")
        assert step.revert() is None
        (tmp_path / "mark").write_text("late")
        entry.end()
    assert step.revert() is None and not (tmp_path / "mark").exists()


def test_an_effect_that_ends_while_its_revert_waits_is_reverted_only_once(tables, tmp_path, monkeypatch):
    recorder = StepRecorder(Home(tmp_path / "home"), "a" * 32, tables)
    entry = recorder.begin(markers.Marker(path=tmp_path / "mark", text="slow"), "Mark")

    def end_meanwhile(condition, timeout):
        (tmp_path / "mark").write_text("slow")
        entry.end()
        return condition()

    monkeypatch.setattr(reverter, "wait_until", end_meanwhile)
    assert recorder.revert(None, False, 0, False) is None
    assert recorder.standing() == [] and not (tmp_path / "mark").exists()


def test_steps_that_wrote_one_resource_share_what_their_restores_learn(step, shop, api):
    later = TravellingStep(step.tables, step.store, step.is_encoded, "b" * 32, step.shared)
    shop.stamping, shop.documents["terms"] = True, ("application/json", b'{"text": "old", "version": 0}')
    for each, text in ((step, "one"), (later, "two")):
        with each.attempt():
            api.put("/documents/terms", json={"text": text}, extensions={"undo": http.Restore()})
    assert (later.revert(), step.revert()) == (None, None)
    assert json.loads(shop.documents["terms"][1])["text"] == "old"


def test_a_delivery_that_has_lost_its_turn_sends_nothing(step, smtp_server):
    def lost():
        raise TakebackError("unreachable", "The attempt has timed out.")

    for _ in range(2):
        with step.attempt():
            mail.send(new_mail("Once"), hold=0)
    with pytest.raises(NotKept), step.order(lost) as recorder:
        recorder.deliver(None)
    assert smtp_server.subjects == []
    for _ in range(2):
        with step.order() as recorder:
            assert recorder.deliver(None).problem is None
    assert smtp_server.subjects == ["Once"] and "It was sent at" in step.revert()


def test_nothing_is_done_that_the_run_cannot_be_told_of(step, tmp_path):
    step.is_reachable = False
    with step.attempt(), pytest.raises(TakebackError, match="Nothing was done"):
        markers.mark(tmp_path / "mark")
    assert not (tmp_path / "mark").exists()


def test_a_codec_takes_neither_much_nor_a_command(tables, tmp_path):
    large = new_mail("Large", os.urandom(300_000).hex())
    with (step := TravellingStep(tables, is_encoded=True)).attempt():
        for deed in (lambda: mail.send(large), lambda: commands.run(["mkdir", tmp_path / "made"], undo=["true"])):
            with pytest.raises(TakebackError, match=r"RecoveryPlugin\(store="):
                deed()
        mail.send(new_mail("Small"))
    assert not (tmp_path / "made").exists() and 0 < len(str(step.history)) < 5000


def test_rows_return_but_not_in_another_workers_own_database(step, tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as plain, plain:
        plain.execute("CREATE TABLE notes (text TEXT)")
        plain.executemany("INSERT INTO notes VALUES (?)", [(f"note {n}",) for n in range(2000)])
    shutil.copy(path, tmp_path / "as-shipped.db")
    with step.attempt(), closing(sql.track(sqlite3.connect(path))) as tracked, tracked:
        tracked.execute("DELETE FROM notes")

    path.rename(tmp_path / "changed.db")
    (tmp_path / "as-shipped.db").rename(path)
    assert "is not the file that the step changed" in step.revert()
    (tmp_path / "changed.db").rename(path)
    assert step.revert(moves=1) is None
    with closing(sqlite3.connect(path)) as plain:
        assert plain.execute("SELECT count(*) FROM notes").fetchone() == (2000,)


def test_a_store_that_lacks_an_attempt_reverts_nothing(tables, store, tmp_path):
    step = TravellingStep(tables)
    for name, step.store in {"a": open_store(tmp_path / "not-shared"), "b": store}.items():
        with step.attempt():
            markers.mark(tmp_path / name)
    with pytest.raises(TakebackError, match="All workers must share one store"):
        step.revert()


def test_expiry_releases_and_deletes_all_of_a_run(tables, store, tmp_path):
    with TravellingStep(tables, store).attempt():
        markers.mark(tmp_path / "mark")
    assert [(run.key, run.workflow_id) for run in stored_steps.runs_in(store)] == [(RUN_KEY, "order-1")]
    assert [stored_steps.expire(store, RUN_KEY) for _ in range(2)] == [1, 0]
    assert store.names_under("") == [] and (tmp_path / "mark.forgotten").exists()


def test_files_of_others_in_the_store_stop_neither_a_revert_nor_an_expiry(tables, store, tmp_path):
    step = TravellingStep(tables, store)
    with step.attempt():
        markers.mark(tmp_path / "mark")
    for folder in {name.rpartition("/")[0] for name in store.names_under("")}:
        for stray in (".DS_Store", ".nfs0001"):
            store.put(f"{folder}/{stray}", b"\0\xff")
    store.put("plugin/runs/damaged", b"{")
    step.revert()
    assert not (tmp_path / "mark").exists()
    assert [run.key for run in stored_steps.runs_in(store)] == [RUN_KEY]


@pytest.mark.parametrize("address", ["", "s3://", "gs://bucket", 7, __file__])
def test_a_store_that_cannot_be_one_is_refused_at_once(address):
    with pytest.raises(TakebackError, match=r"A store is s3://|is not a folder"):
        RecoveryPlugin(store=address)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("s3:/acme/takeback", "begins with s3://"),
        ("s3//acme/takeback", "begins with s3://"),
        (Path("s3://acme/takeback"), "give a string"),
        (Path("s3://acme/takeback").absolute(), "give a string"),
        ("$STORE", "not expanded"),
        ("steps", "relative path"),
    ],
)
def test_a_slip_in_a_stores_address_does_not_become_a_local_folder(address, cause):
    with pytest.raises(TakebackError, match=cause):
        RecoveryPlugin(store=address)
    assert open_store("~/steps").address == str(Path.home() / "steps")


async def test_a_step_that_the_store_has_lost_is_not_tried_again(tables, store, tmp_path):
    step = TravellingStep(tables, store)
    with step.attempt():
        markers.mark(tmp_path / "mark")
    shutil.rmtree(store.address)
    with pytest.raises(ApplicationError, match="not all of it is there") as raised:
        await ActivityEnvironment().run(in_thread, step.revert)
    assert raised.value.non_retryable


def test_what_a_kind_keeps_in_its_site_outlives_a_worker_that_dies_in_the_revert(step, tmp_path):
    with step.attempt():
        markers.mark(tmp_path / "mark")

    def site_of(recorder):
        return reverter.load_effect(recorder, recorder.standing()[0], force=False, redoing=False, moves=0)[1]

    with pytest.raises(SystemExit), step.order() as recorder:
        site = site_of(recorder)
        site.folder.mkdir(parents=True, exist_ok=True)
        (site.folder / "asked").write_text("once")
        site.keep()
        (site.folder / "answered").write_text("never kept")
        raise SystemExit
    with step.order() as recorder:
        folder = site_of(recorder).folder
        assert (folder / "asked").read_text() == "once" and not (folder / "answered").exists()
