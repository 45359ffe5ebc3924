"""A rollback claims no more than it has done, on two workers that share no disk."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from support.harness.plugin_worker import eventually
from support.harness.two_workers import two_workers  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from takeback import CompensationFailed


def in_orders(folder, statement="SELECT name FROM orders"):
    with closing(sqlite3.connect(folder / "orders.db")) as database, database:
        return [name for (name,) in database.execute(statement)]


@pytest.fixture
async def pair(two_workers, shop, tmp_path):  # noqa: F811
    in_orders(tmp_path, "CREATE TABLE orders (id INTEGER PRIMARY KEY, name TEXT)")
    (policy := tmp_path / "policy.toml").write_text(f'[http]\nallow_hosts = ["{shop.host}"]\nmax_attempts = 1\n')
    env = {"SHOP": shop.url, "ORDERS": tmp_path / "orders.db", "OWED_AFTER": 0.3}
    options = {"env": env, "policy": policy, "store": tmp_path / "store"}
    return await two_workers("support.workflows.unpaid_orders", start="a", **options)


async def test_an_undeclared_step_loses_its_row_stays_stuck_and_charges_again_only_by_force(pair, shop, tmp_path):  # noqa: F811
    run = await pair.begin("HeldOrder", ["check_out", "wait"])
    await run.when(lambda status: [action["outcome"] for action in status["actions"]] == ["ok"])
    await pair.move_to(pair.b)

    async def command(*words, expect):
        return await asyncio.to_thread(pair.cli.takeback, *words, "--run", run.id, expect=expect)

    for option, rows in (("--dry-run", ["paid"]), ("--yes", [])):
        said = (await command("rollback", option, expect=3)).stdout
        assert "check_out is not declared" in said and "undo=takeback.journaled" in said
        assert in_orders(tmp_path) == rows
    refused = await command("resume", expect=1)
    assert "runs a1 again" in refused.stderr and await run.actions() == [("check_out", "stuck")]
    assert list(shop.charges) == ["ch_1"]

    await command("resume", "--force", expect=0)
    await eventually(lambda: in_orders(tmp_path) == ["paid"])
    assert list(shop.charges) == ["ch_1", "ch_2"]


async def test_compensations_outlast_an_outage_and_their_worker_and_the_caller_knows_what_is_owed(pair, shop, tmp_path):  # noqa: F811
    shop.script["POST /refunds"] = [(503, {}, {})] * 10_000
    run = await pair.begin("SagaOrder", ["reserve", "charge", "charge_tracked", "fail"])
    error = await run.failure()
    assert isinstance(error, CompensationFailed) and error.cause.type == "OutOfStock"
    assert [(step["actionId"], step["owed"]) for step in error.details[0]] == [("a2", True), ("a3", True)]
    assert in_orders(tmp_path) == []

    result = await asyncio.to_thread(pair.cli.json, "rollback", "--yes", "--run", run.id, expect=3)
    assert [(stuck["id"], stuck["owed"]) for stuck in result["stays"]] == [("a3", True), ("a2", True)]
    shown = await asyncio.to_thread(pair.cli.takeback, "status", "--run", run.id)
    assert "Owed        a2 charge" in shown.stdout and not shop.refunds

    await pair.move_to(pair.b)
    shop.script.clear()
    status = await run.when(lambda status: not status["anythingInEffect"])
    assert sorted(refund["charge"] for refund in shop.refunds) == ["ch_1", "ch_2"]
    assert not (status["owed"] or status["needsPerson"])
    assert "a2 (charge) was owed its compensation, and has now been taken back." in status["notices"]
