"""What takes back a step's tracked effects travels with the run: no worker's disk matters."""

# ruff: noqa: F811

import asyncio
import base64
import os
from contextlib import suppress
from pathlib import Path

import pytest

from support.harness.plugin_worker import eventually
from support.harness.two_workers import two_workers  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from support.servers.postgres import database, postgres  # noqa: F401
from support.servers.s3 import BUCKET, KEYS, s3  # noqa: F401
from support.servers.smtp import SmtpServer
from support.workflows.tracked_orders import IN_THE_CODE

KEY = "sk_test_in_a_variable_4567"
BASIC = base64.b64encode(f"{KEY}:".encode()).decode()


@pytest.fixture
def post():
    server = SmtpServer()
    yield server
    server.close()


@pytest.fixture
def workers(two_workers, shop, post, database, tmp_path):
    database.sql("CREATE TABLE customers (id serial PRIMARY KEY, name text)")
    (policy := tmp_path / "policy.toml").write_text(f'[http]\nallow_hosts = ["{shop.host}"]\n{post.table()}')

    async def start(env=(), **options):
        env = {"SHOP": shop.url, "SHOP_KEY": KEY, "DATABASE_URL": database.url, **dict(env)}
        pair = await two_workers("support.workflows.tracked_orders", start="", env=env, policy=policy, **options)
        for worker in (pair.a, pair.b):
            worker.env["TMPDIR"] = str(worker.disk / "work")
        await pair.a.start()
        return pair

    return start


async def in_history(pair, run):
    ids = [each.id async for each in pair.client.list_workflows() if run.id in each.id]
    histories = [await pair.client.get_workflow_handle(id).fetch_history() for id in {run.id, *ids}]
    return b"".join(event.SerializeToString() for history in histories for event in history.events).decode("latin-1")


def in_files(folder):
    """A worker may be deleting them meanwhile."""
    found = ""
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                found += name + Path(parent, name).read_text("latin-1")
    return found


def names_in(database):
    return [name for (name,) in database.sql("SELECT name FROM customers")]


async def test_a_charge_of_a_worker_that_died_is_refunded_with_that_of_the_retry(workers, shop, post, database):
    pair = await workers()
    run = await pair.begin("TrackedOrder", ["charge die-on-a"])
    await eventually(lambda: not pair.a.pid)
    await pair.move_to(pair.b)
    await run.result()
    assert list(shop.charges) == ["ch_1", "ch_2"]

    diff = await asyncio.to_thread(pair.cli.takeback, "diff", "--run", run.id)
    assert '"ch_1"' in diff.stdout and '"ch_2"' in diff.stdout
    await asyncio.to_thread(pair.cli.takeback, "rollback", "--yes", "--run", run.id)
    assert shop.refunds == [{"charge": "ch_2"}, {"charge": "ch_1"}]
    assert {each.headers["authorization"] for each in shop.seen} == {f"Basic {BASIC}"}
    history = await in_history(pair, run)
    assert "/refunds" in history and not any(secret in history for secret in (KEY, BASIC, "4242-of-ann"))

    for deed in ("insert", "post", "charge-with-own-key"):  # With neither a store nor a codec.
        refused = await (await pair.begin("TrackedOrder", [deed])).held()
        assert "RecoveryPlugin(store=" in refused["failure"]["message"]
    assert (names_in(database), post.subjects, len(shop.charges)) == ([], [], 2)


@pytest.mark.parametrize(
    "place", ["folder", *(pytest.param(each, marks=pytest.mark.long) for each in ("codec", "bucket"))]
)
async def test_another_worker_delivers_and_reverts_after_the_end(
    workers,
    shop,
    post,
    database,
    tmp_path,
    request,
    place,
):
    store, reach = tmp_path / "store", {}
    if place == "bucket":
        server, store = request.getfixturevalue("s3"), f"s3://{BUCKET}/{tmp_path.name}"
        reach = {**KEYS, "AWS_ENDPOINT_URL": server.endpoint, "AWS_DEFAULT_REGION": "us-east-1"}
        reach["TAKEBACK_STORE_KEY"] = "0123456789abcdef" * 2
    pair = await workers(reach, **{"codec": "own"} if place == "codec" else {"store": store})
    pair.cli.env |= reach | {"DATABASE_URL": database.url}
    charge = "charge" if place == "codec" else "charge-with-own-key"
    withdrawn = await pair.begin("TrackedOrder", [f"{charge} insert", "hold"])
    sent = await pair.begin("TrackedOrder", ["hold"])
    await asyncio.gather(withdrawn.result(), sent.result())
    assert names_in(database) == ["Ann Private"]
    assert not any(secret in in_files(pair.a.disk) for secret in (KEY, IN_THE_CODE, "Ann Private"))
    await pair.move_to(pair.b)

    diff = await asyncio.to_thread(pair.cli.takeback, "diff", "--run", withdrawn.id)
    assert "Ann Private" in diff.stdout and "A private letter." in diff.stdout
    preview = await asyncio.to_thread(pair.cli.json, "rollback", "--dry-run", "--run", withdrawn.id)
    assert "Withdraw the mail" in str(preview["actions"][0]) and "customers" in str(preview["actions"][1]["effects"])
    assert (len((await withdrawn.do("rollback"))["reverted"]), names_in(database)) == (2, [])
    assert shop.refunds == [{"charge": "ch_1"}]
    history = await in_history(pair, withdrawn)
    assert not any(secret in history for secret in (KEY, IN_THE_CODE, "Ann Private", "private letter"))

    await asyncio.gather(withdrawn.do("close"), sent.do("close"))  # Which ends the hold.
    assert post.subjects == ["Held"]
    await eventually(lambda: not (server.names(tmp_path.name) if place == "bucket" else in_files(tmp_path / "store")))
    assert IN_THE_CODE not in in_files(pair.b.disk)


@pytest.mark.long
@pytest.mark.parametrize("place", ["folder", "codec"])
async def test_a_mail_leaves_once_though_workers_die_in_its_step_and_in_its_delivery(workers, post, tmp_path, place):
    pair = await workers(**{"codec": "key"} if place == "codec" else {"store": tmp_path / "store"})
    post.answering.clear()
    run = await pair.begin("TrackedOrder", ["post die-on-a"])
    await eventually(lambda: not pair.a.pid)
    await pair.move_to(pair.b)
    await eventually(lambda: post.subjects)
    await pair.move_to(pair.a)
    post.answering.set()
    status = await run.when(lambda status: status["actions"][0]["status"] == "stuck")
    assert "is not known, so it is not sent again" in status["actions"][0]["problem"]
    await run.do("close")
    assert post.subjects == ["Posted"]


async def test_a_rollback_waits_for_a_delivery_and_then_knows_that_the_mail_has_left(workers, post):
    pair = await workers(codec="key")
    post.answering.clear()
    run = await pair.begin("TrackedOrder", ["post"])
    await eventually(lambda: post.subjects)
    reply = await run.send("rollback")
    post.answering.set()
    assert (await pair.operator.outcome(run.id, reply["eventId"]))["payload"]["failed"] == ["a1"]
    status = await run.status()
    assert "It was sent at" in status["actions"][0]["problem"] and post.subjects == ["Posted"]


@pytest.mark.long
async def test_a_charge_is_refunded_though_its_worker_died_and_its_workflow_was_then_terminated(workers, shop):
    pair = await workers()
    run = await pair.begin("TrackedOrder", ["charge die-on-a"])
    await eventually(lambda: not pair.a.pid)
    await run.handle.terminate()
    await pair.move_to(pair.b)
    await run.do("rollback", force=True)
    assert shop.refunds == [{"charge": "ch_1"}]
