"""Every library's client keeps the same rules, against a real server."""

import asyncio
import gzip
import json
import socket
import subprocess
import sys
import threading

import aiohttp
import pytest
import requests
from requests.adapters import HTTPAdapter, Retry

from support.harness.project import until
from support.in_process.http_clients import ERRORS, Caller, call, client_of  # noqa: F401
from support.in_process.http_run import REFUND, TOKEN, document, effect_run, make_effect_run, put, shop_run  # noqa: F401
from support.servers.http_shop import other_shop, shop, shops  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects import http

# ruff: noqa: F811

BY_ORDER = {"undo": http.Undo("POST", "/refunds", json={"order": "{request.order}"})}


def outcomes(effect_run):
    return [each.outcome for each in effect_run.effects]


def take_over(effect_run):
    with effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
        log.add("noticed", text="held")


async def test_json_and_forms_are_journaled_first_and_refunded_by_their_rule(effect_run, call, shop):
    journaled = []
    shop.script["POST /charges"] = [lambda _: journaled.extend(outcomes(effect_run))]
    shop.script["POST /search/words"] = [(200, {}, ["found"])]
    assert json.loads((await call("POST", "/charges", json={"amount": 1250})).body)["id"] == "ch_1"
    assert json.loads((await call("POST", "/charges", data={"amount": "1&2 ü"})).body)["id"] == "ch_2"
    assert (await call("POST", "/search/words")).body == b'["found"]'
    assert (await call("GET", "/items")).status == 200
    assert (journaled, outcomes(effect_run)) == (["running"], ["ok", "ok"])
    assert effect_run.rollback() == []
    assert shop.refunds == [{"charge": "ch_2", "amount": "1&2 ü"}, {"charge": "ch_1", "amount": 1250}]


async def test_a_callers_undo_is_for_its_own_request_and_outside_a_run_for_nothing(tmp_path, call, shop):
    await call("POST", "/charges", extensions=REFUND)
    with shop_run(tmp_path, shop, rules="").recording() as effect_run:
        await call("POST", "/charges", extensions=REFUND)
        await call("POST", "/charges")
        with pytest.raises(TakebackError, match="An undo must be"):
            await call("POST", "/charges", extensions={"undo": "refund"})
        (problem,) = effect_run.rollback()
        assert "No rule under [http]" in problem
        assert (len(shop.charges), shop.refunds) == (3, [{"charge": "ch_2"}])


async def test_what_was_refused_or_never_sent_leaves_nothing_and_a_takeover_sends_nothing(effect_run, call, shop):
    shop.script["POST /charges"] = [(402, {}, b"no funds")]
    assert (await call("POST", "/charges", json={"amount": 1})).body == b"no funds"
    with pytest.raises((*ERRORS, ValueError)):
        await call("POST", "/charges", headers={"X-Note": "a\nb"})
    with socket.socket() as deaf, pytest.raises(ERRORS):
        deaf.bind(("127.0.0.1", 0))
        await call("POST", f"http://127.0.0.1:{deaf.getsockname()[1]}/charges")
    take_over(effect_run)
    with pytest.raises(TakebackError, match="taken over"):
        await call("PUT", "/documents/a", json={})
    assert (effect_run.effects, len(shop.seen)) == ([], 1)


async def test_a_lost_late_or_cut_reply_is_the_callers_error_and_is_not_called_undone(effect_run, call, shop):
    timed_out = threading.Event()
    late = lambda _: timed_out.wait(60) and (500, {}, b"")  # noqa: E731
    shop.script["POST /charges"] = ["lost", (201, {"Content-Length": 500}, {"id": "ch_1"})]
    shop.script["POST /items"] = [late]
    for _ in range(2):
        with pytest.raises(ERRORS):
            await call("POST", "/charges", json={"amount": 1})
    with pytest.raises(ERRORS):
        await call("POST", "/items", read_timeout=0.05)
    until(lambda: not shop.script["POST /items"])
    timed_out.set()
    problems = effect_run.rollback()
    assert len(problems) == 3 and all("{response.id}" in each for each in problems)
    assert shop.refunds == []


async def test_each_request_of_a_redirect_is_judged_by_itself(effect_run, call, shop):
    shop.script["POST /old"] = [(307, {"Location": "/charges"}, b"")]
    shop.script["POST /orders"] = [(303, {"Location": "/items", "Set-Cookie": "seen=yes"}, {"id": "or_1"})]
    assert (await call("POST", "/old", json={"amount": 1}, extensions=REFUND)).status == 201
    assert (await call("POST", "/orders", extensions=REFUND)).status == 200
    assert shop.seen[-1].headers["cookie"] == "seen=yes"
    assert [each.summary for each in effect_run.effects] == [f"POST {shop.url}/charges", f"POST {shop.url}/orders"]
    assert effect_run.rollback() == []
    assert shop.refunds == [{"charge": "or_1"}, {"charge": "ch_1"}]


async def test_streams_arrive_whole_in_both_directions(tmp_path, call, shop):
    with shop_run(tmp_path, shop, 'max_body_size = "1 kB"').recording() as effect_run:
        await call("POST", "/charges", chunks=[b'{"amount"', b": 5}"], extensions=REFUND)
        assert shop.charges["ch_1"]["amount"] == 5 and "+   (a stream)" in effect_run.diff()
        large = json.dumps({"id": "ch_2", "more": list(range(200_000))}).encode()
        events = b'data: {"id": "ch_3"}\n\n'
        shop.script["POST /charges"] = [(201, {}, large), (201, {"Content-Type": "text/event-stream"}, events)]
        assert [(await call("POST", "/charges", extensions=REFUND)).body for _ in range(2)] == [large, events]
        assert ["max_body_size" in each for each in effect_run.rollback()] == [True, True]
        assert shop.refunds == [{"charge": "ch_1"}]


async def test_credentials_are_references_and_stay_with_their_origin(tmp_path, call, shop, other_shop):
    with shop_run(tmp_path, shop, hosts=[shop.host, other_shop.host]).recording() as effect_run:
        call.client.headers["Authorization"] = f"Bearer {TOKEN}"
        await call("POST", "/charges", data={"amount": "1", "password": "hunter2-hunter2"})
        await call(
            "POST", "/items", extensions={"undo": http.Undo("DELETE", f"{other_shop.url}/items/{{response.id}}")}
        )
        other_shop.items["1"] = b""
        assert TOKEN not in effect_run.journal and "hunter2" not in effect_run.journal
        effect_run.rollback(force=True)
        assert (shop.changes[-1], shop.seen[-1].headers["authorization"]) == ("POST /refunds", f"Bearer {TOKEN}")
        assert other_shop.changes == ["DELETE /items/1"] and str(other_shop.seen[0]) == "GET /items/1"
        assert not any("authorization" in each.headers for each in other_shop.seen)


async def test_a_restore_and_a_delete_compare_first(effect_run, call, shop):
    put(shop, {"version": 1})
    await call("PUT", "/documents/a", json={"version": 2})
    await call("POST", "/items", json={"name": "bolt"})
    shop.items["1"] = b'{"name": "a colleague\'s"}'
    assert len(effect_run.rollback()) == 1
    assert (document(shop), list(shop.items)) == ({"version": 1}, ["1"])


async def test_a_repeat_under_one_key_is_refunded_once(effect_run, call, shop):
    shop.marks_replays, shop.script["POST /charges"] = True, ["lost"]
    charge = {"json": {"amount": 1}, "headers": {"Idempotency-Key": "order-7"}}
    with pytest.raises(ERRORS):
        await call("POST", "/charges", **charge)
    await call("POST", "/charges", **charge)
    assert effect_run.rollback() == []
    assert shop.changes.count("POST /refunds") == len(shop.charges) == 1


@pytest.mark.parametrize("kind", ["httpx2", "requests", "aiohttp"])
async def test_a_pool_of_one_connection_does_not_wait_for_itself(effect_run, shop, kind):
    large = json.dumps(list(range(600_000))).encode()
    shop.script["POST /things"] = [(201, {"Location": "/items/1"}, large)]
    async with client_of(kind, one_connection=True) as client:
        undo = {"undo": http.Undo("DELETE", "{response.headers.location}")}
        assert (await Caller(kind, http.track(client), shop.url)("POST", "/things", extensions=undo)).body == large
    assert outcomes(effect_run) == ["ok"]


@pytest.fixture
def session():
    with http.track(requests.Session()) as session:
        session.trust_env = False
        yield session


def test_each_retry_of_urllib3_is_an_action(effect_run, session, shop):
    session.mount("http://", HTTPAdapter(max_retries=Retry(3, allowed_methods=None, status_forcelist=[429, 503])))
    shop.script["POST /charges"] = ["lost", (429, {}, b""), (503, {}, b"")]
    assert session.post(f"{shop.url}/charges", json={"amount": 1}).json()["id"] == "ch_2"
    assert outcomes(effect_run) == ["unknown", "unknown", "ok"]
    shop.script["POST /charges"] = [(429, {}, b"")] * 4
    with pytest.raises(requests.exceptions.RetryError):
        session.post(f"{shop.url}/charges", json={"amount": 1})
    failed, lost = effect_run.rollback()
    assert "It got 503" in failed and "reply was lost" in lost
    assert shop.refunds == [{"charge": "ch_2", "amount": 1}]


def test_a_takeover_stops_the_retries_of_urllib3(effect_run, session, shop):
    class Own(Retry):
        def is_retry(self, method, status_code, has_retry_after=False):
            return status_code == 502

    session.get_adapter(shop.url).max_retries = Own(3)
    shop.script["POST /charges"] = [lambda _: take_over(effect_run) or (502, {}, b"")]
    with pytest.raises(TakebackError, match="taken over"):
        session.post(f"{shop.url}/charges", json={"amount": 1})
    assert (shop.changes, outcomes(effect_run)) == (["POST /charges"], ["unknown"])


def test_the_request_that_digest_authentication_repeats_is_journaled(effect_run, session, shop):
    shop.script["POST /charges"] = [(401, {"WWW-Authenticate": 'Digest realm="shop", nonce="1"'}, b"")]
    session.post(f"{shop.url}/charges", json={"amount": 1}, auth=requests.auth.HTTPDigestAuth("me", TOKEN))
    (problem,) = effect_run.rollback()
    assert "good for one request only" in problem and len(shop.charges) == 1


def test_a_session_of_requests_keeps_its_hooks_its_raw_stream_and_its_connection(effect_run, session, shop):
    hooked = []
    session.hooks["response"].append(lambda response, **_: hooked.append(response.status_code))
    session.params = {"account": "acct-0123456"}
    with session.post(f"{shop.url}/charges", stream=True, extensions=REFUND) as response:
        assert json.loads(gzip.decompress(response.raw.read())) == {"id": "ch_1"}
    shop.script["POST /uploads"] = [(201, {}, {"id": "up_1"})]
    session.post(f"{shop.url}/uploads", data={"password": TOKEN}, files={"file": b"text"}, extensions=REFUND)
    pools = session.get_adapter(shop.url).poolmanager.pools
    assert hooked == [201, 201] and [pools[key].num_connections for key in pools.keys()] == [1]  # noqa: SIM118
    assert TOKEN not in effect_run.journal
    assert effect_run.rollback() == []
    assert shop.changes[2:] == ["POST /refunds?account=acct-0123456"] * 2


async def test_each_retry_of_aiohttp_and_of_its_middlewares_is_an_action(effect_run, shop):
    async def twice(request, handler):
        async with await handler(request):
            return await handler(request)

    async with http.track(aiohttp.ClientSession(shop.url, middlewares=[twice], auto_decompress=False)) as session:
        await session.post("/charges", json={"amount": 1})
        await session.post("/charges", json={"amount": 2}, middlewares=())
        shop.script["PUT /lock"] = ["lost", (200, {}, b"")]
        await session.put("/lock", json={"order": 7}, middlewares=(), extensions=BY_ORDER)
    assert outcomes(effect_run) == ["ok", "ok", "ok", "unknown", "ok"]
    assert effect_run.rollback() == []
    assert [each.get("charge") for each in shop.refunds] == [None, None, "ch_3", "ch_2", "ch_1"]


async def test_a_cancel_of_aiohttp_leaves_an_action_only_once_the_request_has_left(effect_run, shop):
    arrived, cancelled = threading.Event(), threading.Event()
    shop.script["POST /charges"] = [lambda _: arrived.set() or (cancelled.wait(60) and (500, {}, b""))]
    async with client_of("aiohttp", one_connection=True) as session:
        call = Caller("aiohttp", http.track(session), shop.url)
        sent = asyncio.create_task(call("POST", "/charges", json={"amount": 1}))
        await asyncio.to_thread(arrived.wait, 60)
        with pytest.raises(TimeoutError):
            await session.post(f"{shop.url}/items", timeout=aiohttp.ClientTimeout(total=0.05))
        sent.cancel()
        await asyncio.wait([sent])
    cancelled.set()
    assert [(each.summary, each.outcome) for each in effect_run.effects] == [(f"POST {shop.url}/charges", "unknown")]


def test_anything_else_is_refused_by_name_and_no_library_is_loaded_to_find_that_out():
    with pytest.raises(TakebackError, match=r"a requests\.Session or an aiohttp\.ClientSession, not builtins\.module"):
        http.track(requests)
    check = "import sys, takeback.effects.http; sys.exit(bool({'aiohttp', 'httpx2', 'requests'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
