"""Tracked effects whose revert has to wait, and a history that has no room for another."""

# ruff: noqa: F811

import sqlite3
from contextlib import closing

import pytest

from support.harness.two_workers import two_workers  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from takeback.contract.plugin import history_room
from takeback.contract.plugin.declared_steps import RecoverableOptions
from takeback.contract.plugin.step_log import StepLog, StepRecord


@pytest.fixture
def stock(tmp_path):
    with closing(sqlite3.connect(tmp_path / "stock.db", isolation_level=None)) as person:
        person.executescript("CREATE TABLE stock (id INTEGER PRIMARY KEY, n); INSERT INTO stock VALUES (1, 0)")
        yield person


@pytest.fixture
def start(two_workers, shop, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(f'[http]\nallow_hosts = ["{shop.host}"]\nmax_attempts = 1\n')

    def start(store=None, **env):
        env |= {"SHOP": shop.url, "STOCK": tmp_path / "stock.db"}
        return two_workers("support.workflows.stock_counts", start="a", env=env, policy=policy, store=store)

    return start


async def finished(pair, *steps):
    run = await pair.begin("Steps", steps)
    assert await run.result() == []
    return run


def owed_in(status):
    return {each["actionId"]: each["problem"] for each in status["owed"]}


async def test_steps_on_one_database_go_back_in_order_however_the_newer_one_fails(start, stock, shop, tmp_path):
    """The newer step sets the row to what it was at first, so the older one would seem to be reverted already."""
    pair = await start(tmp_path / "store")

    async def check_all_is_back(run):
        await run.when(lambda status: not status["anythingInEffect"])
        assert stock.execute("SELECT n FROM stock").fetchall() == [(0,)]

    run = await finished(pair, "charge", "fill", "empty")
    stock.execute("BEGIN IMMEDIATE")
    assert (await run.do("rollback"))["reverted"] == ["a1"] and len(shop.refunds) == 1
    stock.execute("ROLLBACK")
    assert (await run.do("undo", action="a2"))["failed"] == ["a2"]
    owed = owed_in(await run.status())
    assert "It waits for a3." in owed["a2"] and "locked" in owed["a3"]
    await run.do("undo", action="a3")
    await check_all_is_back(run)

    run = await finished(pair, "fill", "empty_untracked")
    shop.script["POST /refunds"] = [(503, {}, {})] * 10_000
    await run.do("rollback")
    assert "It waits for a2." in owed_in(await run.status())["a1"]
    shop.script.clear()
    await check_all_is_back(run)

    run = await finished(pair, "fill", "empty_once")
    stock.execute("BEGIN IMMEDIATE")
    await run.do("undo", action="a2")
    stock.execute("ROLLBACK")
    await run.do("undo", action="a1")
    status = await run.status()
    assert not status["owed"] and status["actions"][0]["problem"].startswith("Revert a2 first")
    await run.do("rollback")
    await check_all_is_back(run)


async def test_with_no_store_an_effect_is_refused_once_the_history_has_no_room(start, shop):
    pair = await start(LONGEST_HISTORY=100)
    run = await pair.begin("Steps", ["charge", "charge", "continue", "charge", "charge", "continue", "charge"])
    [refusal] = await run.result()
    assert "no room left" in refusal and "RecoveryPlugin(store=" in refusal and len(shop.charges) == 3
    await run.do("rollback")
    assert len(shop.refunds) == 3

    run = await pair.begin("Steps", ["no_such_activity"] * 20 + ["charge"])
    assert "no room left" in (await run.result())[-1] and len(shop.charges) == 3


@pytest.mark.parametrize(
    ("entries", "signals", "is_used_up"),
    [
        ({f"effect/{number}": "x" * 1000 for number in range(999)}, 1998, False),
        ({f"effect/{number}": "x" * 1000 for number in range(1000)}, 2000, True),
        ({f"effect/{number}": "x" * 250_000 for number in range(5)}, 10, True),
        ({"effect/1": "x", "blob/1": "x" * 5_000_000}, 2, True),
        ({}, 4000, True),
    ],
)
def test_the_room_is_counted_in_effects_bytes_and_signals(entries, signals, is_used_up):
    record = StepRecord("a1", "write", "activity", "write", "k", {}, entries=entries)
    step_log = StepLog(rules=RecoverableOptions(), records={"a1": record})
    assert history_room.is_used_up(step_log, signals) == is_used_up
    step_log.records["a1"].undone = True
    assert not history_room.is_used_up(step_log, 0)
