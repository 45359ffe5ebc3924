"""Requests and their compensations, against a real server."""

import asyncio
import json
import re
import shutil
import socket
import sys
import threading
from email.utils import formatdate

import httpx
import pytest

from support.in_process.http_run import NO_TLS, REFUND, RULES, TOKEN, api, document, effect_run, make_effect_run, put  # noqa: F401
from support.servers.http_shop import other_shop, shop, shops  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.contract.policy.loading import PolicyFile, combine
from takeback.effects import http
from takeback.effects.http import sending
from takeback.effects.revert import reverter
from takeback.store.blobs.store import Blobs

# ruff: noqa: F811


def test_a_charge_is_journaled_before_it_is_sent_and_refunded_by_its_rule(effect_run, api, shop):
    journaled = []
    shop.script["POST /charges"] = [lambda _: journaled.extend(effect_run.effects)]
    assert http.track(api).post("/charges", json={"amount": 1250}).json()["id"] == "ch_1"
    api.get("/charges")
    shop.script["POST /search/all/words"] = [(200, {}, [])]
    api.post("/search/all/words")
    assert [each.outcome for each in journaled] == ["running"]
    assert effect_run.diff() == [
        f"+ POST {shop.url}/charges (201)",
        '+   {"amount":1250}',
        f"Compensation: POST {shop.url}/refunds",
        '    {"charge": "ch_1", "amount": 1250}',
    ]
    assert [each.will for each in effect_run.preview()] == [[f"Send POST {shop.url}/refunds"]]
    assert shop.refunds == []
    assert effect_run.rollback() == []
    assert shop.refunds == [{"charge": "ch_1", "amount": 1250}]


def test_a_callers_undo_starts_at_its_base_url_and_may_be_a_form_or_a_location(effect_run, api, shop):
    api.post("/items", extensions={"undo": http.Undo("DELETE", "{response.headers.location}")})
    api.base_url = f"{shop.url}/v1"
    undo = http.Undo("POST", "/refunds", data={"charge": "{response.id}", "why": "{request.why}"})
    api.post("/charges", data={"why": "a&b=c"}, extensions={"undo": undo})
    assert "for good" in effect_run.preview()[1].will[0]
    assert effect_run.rollback() == []
    assert shop.changes[2:] == ["POST /v1/refunds", "DELETE /items/1"]
    assert (shop.refunds, shop.items) == ([{"charge": "ch_1", "why": "a&b=c"}], {})


def test_with_no_rule_it_is_irreversible_and_with_no_run_it_is_bare(make_effect_run, api, shop):
    api.post("/refunds")
    effect_run = make_effect_run()
    api.post("/refunds")
    assert [each.summary for each in effect_run.effects] == [f"POST {shop.url}/refunds"]
    assert "No rule under [http]" in effect_run.rollback()[0]


def test_what_was_refused_or_never_sent_leaves_nothing(effect_run, api, shop):
    shop.script["POST /charges"] = [(402, {}, {}), (429, {}, {})]
    assert [api.post("/charges", json={"amount": 1}).status_code for _ in range(2)] == [402, 429]
    with pytest.raises(httpx.LocalProtocolError):
        api.post("/charges", headers={"X-Note": "a\nb"})
    with socket.socket() as deaf, pytest.raises(httpx.ConnectError):
        deaf.bind(("127.0.0.1", 0))
        api.post(f"http://127.0.0.1:{deaf.getsockname()[1]}/charges")
    assert effect_run.effects == []


def test_nothing_is_sent_in_a_takeover(effect_run, api, shop):
    with effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
        log.add("noticed", text="held")
    for method, path in ("POST", "/charges"), ("PUT", "/documents/a"):
        with pytest.raises(TakebackError, match="taken over"):
            api.request(method, path, json={"amount": 1})
    assert shop.seen == []


def test_a_lost_reply_is_an_unknown_outcome_compensated_only_if_that_needs_no_reply(effect_run, api, shop):
    shop.script = {"POST /charges": ["lost", (500, {}, {})], "POST /items": ["lost"]}
    with pytest.raises(httpx.RemoteProtocolError):
        api.post("/charges", json={"amount": 1})
    api.post("/charges", json={"amount": 2})
    with pytest.raises(httpx.RemoteProtocolError):
        api.post("/items", json={"id": "x"}, extensions={"undo": http.Undo("DELETE", "/items/{request.id}")})
    assert [each.outcome for each in effect_run.effects] == ["unknown"] * 3
    failed, lost = effect_run.rollback()
    assert "It got 500" in failed and "reply was lost" in lost and "{response.id}" in lost
    assert (shop.items, shop.refunds) == ({}, [])


def test_a_reply_that_is_cut_short_reaches_its_caller_as_that(effect_run, api, shop):
    shop.script["POST /charges"] = [(201, {"Content-Length": 500}, {"id": "ch_1"})]
    with pytest.raises(httpx.RemoteProtocolError):
        api.post("/charges", json={"amount": 1})
    assert "{response.id}" in effect_run.rollback()[0]


def test_repeats_under_one_idempotency_key_are_refunded_once(effect_run, api, shop):
    shop.script["POST /charges"] = ["lost"]
    request = api.build_request("POST", "/charges", json={"amount": 1}, headers={"Idempotency-Key": "order-7"})
    with pytest.raises(httpx.RemoteProtocolError):
        api.send(request)
    api.send(request)
    api.send(request)
    assert [each.problem for each in effect_run.preview()] == [None] * 3
    assert effect_run.rollback() == []
    assert shop.changes.count("POST /refunds") == 1 and shop.seen[-1].headers["idempotency-key"] != "order-7"


def test_a_compensation_that_is_repeated_has_the_same_key(effect_run, api, shop):
    api.post("/charges", json={"amount": 1})
    shop.script["POST /refunds"] = ["lost"]
    effect, site = reverter.load_effect(effect_run.recorder, effect_run.effects[0])
    effect.revert(site)
    assert effect_run.rollback() == []
    assert [each.headers["idempotency-key"] for each in shop.seen[1:]] == [site.key] * 3
    assert len(shop.refunds) == 1


def test_a_delete_that_gets_404_is_done_and_a_refund_that_does_is_not(effect_run, api, shop):
    api.post("/items")
    api.post("/charges", json={"amount": 1})
    shop.items.clear()
    shop.script["POST /refunds"] = [(404, {}, b"")]
    assert effect_run.rollback() == [f"Its compensation, POST {shop.url}/refunds, got 404 Not Found."]


def test_429_waits_as_long_as_it_is_told_within_a_bound(make_effect_run, api, shop, monkeypatch):
    effect_run, waits = make_effect_run('max_wait = "1m"'), []
    monkeypatch.setattr(sending.time, "sleep", waits.append)
    api.post("/items")
    asked = ["3600", "7", formatdate(0, usegmt=True), "soon"]
    shop.script["DELETE /items/1"] = [(429, {"Retry-After": each}, b"") for each in asked]
    assert "max_wait" in effect_run.rollback()[0]
    assert effect_run.rollback() == []
    assert (waits, shop.items) == ([7, 0, 0.004], {})
    dates = {"Date": formatdate(100, usegmt=True), "Retry-After": formatdate(130, usegmt=True)}
    assert sending.retry_after(httpx.Response(429, headers=dates)) == 30


def test_500_for_ever_is_stuck_after_the_bound(make_effect_run, api, shop):
    effect_run = make_effect_run("max_attempts = 3")
    api.post("/items")
    shop.script["DELETE /items/1"] = [(500, {}, b"")] * 50
    assert "500 Internal Server Error after 3 attempts (max_attempts" in effect_run.rollback()[0]
    assert shop.changes.count("DELETE /items/1") == 3


def test_a_redirect_is_followed_only_on_the_same_host(make_effect_run, api, shop, other_shop):
    effect_run = make_effect_run(hosts=[shop.host, other_shop.host])
    api.post("/items")
    places = [(307, f"{other_shop.url}/items/1"), (302, "/login"), (308, "/v1/items/1")]
    shop.script["DELETE /items/1"] = [(status, {"Location": place}, b"") for status, place in places]
    assert "another host" in effect_run.rollback()[0]
    assert "302" in effect_run.rollback()[0]
    assert effect_run.rollback() == []
    assert (other_shop.seen, shop.items) == ([], {})


def test_a_host_that_is_not_allowed_is_named_at_once(effect_run, api, shop, other_shop, caplog):
    api.post(f"{other_shop.url}/charges", json={"amount": 1})
    api.post("/items", extensions={"undo": http.Undo("DELETE", f"{other_shop.url}/items/1")})
    shop.script["POST /items"] = [(201, {"Location": f"{other_shop.url}/items/1"}, b"")]
    api.post("/items", extensions={"undo": http.Undo("DELETE", "{response.headers.location}")})
    assert [f"{other_shop.host} is not in allow_hosts" in each.irreversible for each in effect_run.effects] == [
        True
    ] * 3
    assert caplog.text.count("allow_hosts") == 3
    assert len(effect_run.rollback()) == 3 and other_shop.changes == ["POST /charges"]


def test_a_value_cannot_change_the_path(effect_run, api, shop):
    for name in "../x", "", "..", ".", " ", "/", "a/../..", "%2e%2e", "..;", None, ["1"]:
        shop.script["POST /items"] = [(201, {}, {"id": name})]
        api.post("/items")
    for place in "/items", "/", "/items/../x", "":
        shop.script["POST /items"] = [(201, {"Location": place}, b"")]
        api.post("/items", extensions={"undo": http.Undo("DELETE", "{response.headers.location}")})
    shop.script["POST /items"] = [(200, {}, {"id": "found-and-not-made"})]
    api.post("/items")
    assert len(effect_run.rollback()) == 16
    assert set(shop.changes) == {"POST /items"}


def test_a_value_stays_text(make_effect_run, api, shop):
    effect_run = make_effect_run(env={"OTHER_TOKEN": TOKEN})
    odd = 'a?b#c&d="é" ${OTHER_TOKEN} $$ {key}'
    undo = http.Undo("DELETE", "/items/{response.id}?id={response.id}", json=["<{response.id}>", "${OTHER_TOKEN}"])
    api.post("/items", json={"id": odd}, headers={"X-Note": "${OTHER_TOKEN}"}, extensions={"undo": undo})
    undo = http.Undo("DELETE", "/items/1", headers={"X-Id": "{response.id}"})
    api.post("/items", json={"id": "a\r\nX-Admin: 1"}, extensions={"undo": undo})
    [problem] = effect_run.rollback()
    sent = shop.seen[-1]
    assert "X-Id" in problem and odd not in shop.items
    assert dict(httpx.URL(sent.target).params) == {"id": odd}
    assert json.loads(sent.body) == [f"<{odd}>", "${OTHER_TOKEN}"] and sent.headers["x-note"] == "${OTHER_TOKEN}"


def test_credentials_are_references(make_effect_run, api, shop, other_shop):
    rule = f"""[[http.rules]]
        method = "POST"
        url = "{shop.url}/charges"
        undo.method = "POST"
        undo.url = "{other_shop.url}/refunds?as=${{ADMIN}}"
        undo.headers.X-Admin = "Key ${{ADMIN}}"
        undo.json = {{ password = "${{ADMIN}}" }}
    """
    admin = 'the "admin" & co'
    effect_run = make_effect_run(rules=rule + RULES, hosts=["127.0.0.1"], env={"SHOP": TOKEN, "ADMIN": admin})
    secrets = [TOKEN, "in-a-cookie", "in-a-query", "in-a-header", "in-a-body", "in-the-old-body", "in-userinfo", "& co"]
    api.headers.update({"Authorization": f"Bearer {TOKEN}", "X-Odd": "in-a-header"})
    api.cookies.set("sid", "in-a-cookie")
    api.params = {"api_key": "in-a-query"}
    put(shop, old := {"client_secret": "in-the-old-body", "echo": TOKEN, "price": "$$5 ${ADMIN}"})
    api.post("/charges", json={"password": "in-a-body", "note": TOKEN})
    api.put("/documents/a", json={"password": "in-a-body"})
    api.post(f"http://me:in-userinfo@{shop.host}/items")
    api.post("/items", extensions={"undo": http.Undo("POST", other_shop.url, json="{request.headers.authorization}")})
    shown = f"{effect_run.diff()} {effect_run.preview()}"
    [problem] = effect_run.rollback()
    assert "credentials to another host" in problem
    with Blobs(effect_run.recorder.home) as blobs:
        stored = [blobs.get(bytes.fromhex(each)) for each in re.findall(r'"blob": ?"(\w+)"', effect_run.journal)]
    assert stored
    assert [each for each in secrets if each in f"{effect_run.journal} {shown} {stored}"] == []
    assert document(shop) == old
    restored = next(each for each in reversed(shop.seen) if each.method == "PUT")
    assert restored.target == "/documents/a?api_key=in-a-query"
    assert restored.headers.items() >= {"authorization": f"Bearer {TOKEN}", "cookie": "sid=in-a-cookie"}.items()
    deleted = next(each for each in shop.seen if each.method == "DELETE")
    assert deleted.target == "/items/1?api_key=in-a-query" and deleted.headers["authorization"].startswith("Basic ")
    [refund] = other_shop.seen
    assert not {"authorization", "cookie", "x-odd"} & set(refund.headers)
    assert (refund.headers["x-admin"], other_shop.refunds) == (f"Key {admin}", [{"password": admin}])
    assert dict(httpx.URL(refund.target).params) == {"as": admin}


def test_an_agent_names_only_the_variables_that_the_policy_lets_it(make_effect_run, shop, other_shop):
    env = {"SHOP_TOKEN": TOKEN, "OTHER_TOKEN": "not-for-the-shop"}
    effect_run = make_effect_run(f'credentials.SHOP_TOKEN = "{shop.host}"', hosts=["127.0.0.1"], env=env)
    own, other = ({"Authorization": f"Bearer ${{{name}}}"} for name in env)
    for url, headers, undo in [
        (shop.url, other, None),
        (other_shop.url, own, None),
        (shop.url, None, {"method": "DELETE", "url": "/x", "headers": other}),
        (shop.url, None, http.Undo("DELETE", other_shop.url, headers=own)),
    ]:
        with pytest.raises(TakebackError, match=r"\[http.credentials\]"):
            http.perform("POST", url, headers, undo=undo)
    copying = http.Undo("POST", "/comments", json="{request.headers.authorization}")
    for headers, undo in ({"X-Note": "${SHOP_TOKEN}"}, None), (own, copying):
        with pytest.raises(TakebackError, match="credential"):
            http.perform("POST", shop.url, headers, undo=undo)
    for bad in {"url": "/x"}, {"method": "A B"}, {"headers": {"X": "a\nb"}}, {"json": 1, "body": ""}, {"undo": "x"}:
        with pytest.raises(TakebackError):
            http.perform(**{"method": "POST", "url": shop.url, **bad})
    assert shop.seen == other_shop.seen == []
    shop.script["POST /charges"] = [lambda request: (201, {}, {"id": request.headers["authorization"]})]
    reply = http.perform("post", f"{shop.url}/charges", own, {"amount": "${OTHER_TOKEN}"})
    assert reply.json() == {"id": "Bearer [redacted]"} and TOKEN not in effect_run.journal
    assert effect_run.rollback() == []
    assert shop.seen[-1].headers["authorization"] == f"Bearer {TOKEN}"
    assert shop.refunds[0]["amount"] == "${OTHER_TOKEN}"


def test_redirects_auth_flows_and_streams_make_one_action_each(make_effect_run, api, shop):
    class Renewing(httpx.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                request.headers["Authorization"] = f"Bearer {TOKEN}"
                yield request

    effect_run = make_effect_run('max_body_size = "1 kB"')
    shop.script = {"POST /old": [(307, {"Location": "/charges"}, b"")] * 2, "POST /charges": [(401, {}, b"")]}
    api.post("/old", json={}, auth=Renewing(), follow_redirects=True, extensions=REFUND).raise_for_status()
    with api.stream("POST", "/charges", content=iter([b"{", b"}"]), extensions=REFUND) as response:
        assert b"".join(response.iter_raw()).startswith(b"\x1f\x8b")
    shop.items["9"] = b"{}"
    shop.script["POST /items"] = [(303, {"Location": "/items/9"}, b"")]
    api.post("/items", follow_redirects=True, extensions={"undo": http.Undo("DELETE", "{response.headers.location}")})
    assert len(effect_run.effects) == 3 and effect_run.rollback() == []
    assert shop.refunds == [{"charge": "ch_2"}, {"charge": "ch_1"}]
    assert shop.seen[-1].headers["authorization"] == f"Bearer {TOKEN}"
    large = {"note": "x" * 300_000}
    assert api.post("/charges", json=large, headers={"Accept-Encoding": ""}, extensions=REFUND).json()["id"] == "ch_3"
    shop.script["POST /charges"] = [(401, {"WWW-Authenticate": 'Digest realm="shop", nonce="1"'}, b"")]
    api.post("/charges", auth=httpx.DigestAuth("me", "pw"), extensions=REFUND)
    digest, too_large = effect_run.rollback()
    assert "one request only" in digest and "max_body_size" in too_large


def test_an_async_client_is_journaled_even_when_it_is_cancelled(effect_run, shop):
    arrived, release = threading.Event(), threading.Event()

    async def act():
        async with http.track(httpx.AsyncClient(base_url=shop.url, verify=NO_TLS, trust_env=False)) as client:
            await asyncio.gather(client.post("/items"), client.put("/documents/a", json={"n": 2}))
            async with client.stream("POST", "/charges", json={"amount": 1}) as response:
                assert json.loads(await response.aread())["id"] == "ch_1"
            shop.script["POST /charges"] = [lambda _: arrived.set() or (release.wait(60) and None)]
            call = asyncio.create_task(client.post("/charges", json={"amount": 2}))
            await asyncio.to_thread(arrived.wait, 60)
            call.cancel()
            await asyncio.wait([call])

    put(shop, {"n": 1})
    asyncio.run(act())
    [problem] = effect_run.rollback()
    release.set()
    assert "reply was lost" in problem
    assert (document(shop), shop.items, len(shop.refunds)) == ({"n": 1}, {}, 1)


@pytest.mark.parametrize("stamping", [False, True])
def test_documents_are_put_back_through_several_changes(effect_run, api, shop, stamping):
    shop.stamping = stamping
    put(shop, {"n": 1, "kept": True} | ({"version": 0} if stamping else {}))
    api.put("/documents/a", json={"n": 2})
    api.patch("/documents/a", json={"n": 3})
    api.patch("/documents/a", json={"more": 4})
    api.put("/documents/new", json={"n": 1})
    api.put("/documents/new", json={"n": 2})
    assert {'- "n": 1', '+ "n": 2'} <= {line.rstrip(",") for line in effect_run.diff()}
    assert [each.problem for each in effect_run.preview()] == [None] * 5
    for stored in reversed(effect_run.effects):
        effect, site = reverter.load_effect(effect_run.recorder, stored)
        effect.revert(site)
        assert effect_run.move(stored) is None  # As after a crash.
    assert document(shop).items() >= {"n": 1, "kept": True}.items() and list(shop.documents) == ["a"]
    assert len(shop.changes) == 10


def test_a_run_that_moves_between_two_reverts_still_knows_the_version_that_it_put_back(effect_run, api, shop):
    shop.stamping = True
    put(shop, {"n": 1, "version": 0})
    for n in 2, 3:
        api.put("/documents/a", json={"n": n})
    assert effect_run.move(effect_run.effects[-1]) is None
    shutil.rmtree(effect_run.recorder.home.store_folder("restored"))  # Only the run's own folder moves.
    assert effect_run.rollback() == [] and document(shop)["n"] == 1


def test_fields_that_the_server_sets_are_no_conflict(effect_run, api, shop):
    put(shop, {"n": 1, "views": 1, "updated_at": 1})
    api.patch("/documents/a", json={"n": 2}, extensions={"undo": http.Restore(ignore=["views"])})
    put(shop, {"n": 2, "views": 9, "updated_at": 1})
    shop.script["PUT /documents/a"] = [lambda _: put(shop, {"n": 1, "views": 9, "updated_at": 2}) or (204, {}, b"")]
    assert effect_run.rollback() == []


def test_a_deleted_binary_document_comes_back_exactly(effect_run, api, shop):
    shop.documents["a"] = old = ("image/png", bytes(range(256)) + b"$$ ${HOME} token=\xff\xfe")
    api.delete("/documents/a")
    assert "binary" in effect_run.diff()[2]
    assert effect_run.rollback() == [] and shop.documents["a"] == old


def test_someones_later_change_makes_it_stuck(effect_run, api, shop):
    put(shop, {"n": 1})
    api.put("/documents/a", json={"n": 2})
    api.put("/documents/new", json={"n": 2})
    put(shop, {"n": "theirs"})
    put(shop, {"n": "theirs"}, "new")
    problems = [each.problem for each in effect_run.preview()]
    assert effect_run.rollback() == problems and all("Someone has changed" in each for each in problems)
    assert document(shop) == document(shop, "new") == {"n": "theirs"}
    assert all("lost for good" in each.will[0] for each in effect_run.preview(force=True))
    assert effect_run.rollback(force=True) == []
    assert document(shop) == {"n": 1} and "new" not in shop.documents


def test_a_restore_claims_only_what_it_reads_back(effect_run, api, shop):
    put(shop, {"n": 1})
    api.put("/documents/a", json={"n": 2})
    shop.script["PUT /documents/a"] = [(204, {}, b""), lambda _: put(shop, {"n": "theirs"})]
    assert "differs from before in n" in effect_run.rollback()[0]
    assert "while it was being put back" in effect_run.rollback()[0] and document(shop) == {"n": "theirs"}
    api.patch("/documents/a", json={"n": 3, "password": "written-only"})
    assert "It set password" in effect_run.move(effect_run.effects[-1]) and document(shop) == {"n": "theirs"}
    shop.script["GET /documents/a"] = [(403, {}, b"")]
    api.put("/documents/a", json={})
    assert "could not be read first: GET got 403" in effect_run.effects[-1].irreversible


def test_a_put_whose_reply_is_lost_is_compared_with_what_was_sent(effect_run, api, shop):
    for name, fault in {"made": "lost", "unmade": (503, {}, b""), "theirs": "lost"}.items():
        put(shop, {"n": 1}, name)
        shop.script[f"PUT /documents/{name}"] = [fault]
        try:
            api.put(f"/documents/{name}", json={"n": 2})
        except httpx.RemoteProtocolError:
            assert fault == "lost"
    put(shop, {"n": 2, "note": "mine"}, "theirs")
    [problem] = effect_run.rollback()
    assert "documents/theirs is neither" in problem
    assert document(shop, "made") == document(shop, "unmade") == {"n": 1}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("allowed_hosts = []", "http.allowed_hosts is not a setting (did you mean allow_hosts)"),
        ('allow_hosts = ["a.example/v1"]', "http.allow_hosts (entry 1): it must be one host"),
        ("max_wait = 5", "http.max_wait: it needs a number and a unit"),
        ("max_attempts = 0", "http.max_attempts"),
        ('credentials."${X}" = "a.example"', "the name of a variable"),
        ('rules = [{method = "POST", url = "/a"}]', "http.rules (rule 1): it needs exactly one of undo"),
        ('rules = [{method = "POST", url = "/a", restore = true}]', "restore is for PUT"),
        ('rules = [{method = "PUT", url = "a?b", restore = true}]', "http.rules.url (rule 1): it must be"),
        ('rules = [{method = "PUT", url = "/", undo = "DELETE /a"}]', "must be a table, with a method and a url"),
        ('rules = [{method = "PUT", url = "/", undo = {method = "PUT", url = "/{id}"}}]', "'{id}' is not a placeh"),
        ('rules = [{method = "PUT", url = "/", undo = {method = "PUT", url = "/{path.a}"}}]', "its url has no {a}"),
        ('rules = [{method = "PUT", url = "/", undo = {method = "PUT", url = "http://{response.a}/"}}]', "fixed host"),
        ('rules = [{method = "PUT", url = "/", undo = {method = "PUT", url = "/", json = "{reply.id}"}}]', "placeh"),
    ],
)
def test_a_wrong_table_names_its_cause(text, said):
    [notice] = combine([PolicyFile("p.toml", f"[http]\n{text}".encode(), trusted=True)]).notices
    assert said in notice


def test_a_program_under_takeback_run(project, shop):
    policy = project.beside("policy.toml")
    policy.write_text(f'[http]\nallow_hosts = "{shop.host}"\n{RULES}')
    script = f"""import httpx, os
from takeback.effects import http
api = http.track(httpx.Client(base_url="{shop.url}", headers={{"Authorization": "Bearer " + os.environ["SHOP"]}}))
api.post("/charges", json={{"amount": 5}})
api.post("/refunds", json={{"goodwill": 1}})
"""
    env = {"SHOP": TOKEN, "no_proxy": "127.0.0.1"}
    project.takeback("run", "--policy", policy, "--", sys.executable, "-c", script, env=env)
    shop.script["POST /refunds"] = [(401, {}, b"")]
    said = project.takeback("rollback", "--yes", expect=3).stdout
    assert "irreversible" in said and "TAKEBACK_RENEW_SHOP" in said
    assert shop.seen[-1].headers["authorization"] == f"Bearer {TOKEN}"
    project.takeback("undo", "--action", "a2", "--yes", env={"TAKEBACK_RENEW_SHOP": "a-newer-token"})
    assert shop.refunds == [{"goodwill": 1}, {"charge": "ch_1", "amount": 5}]
    assert shop.seen[-1].headers["authorization"] == "Bearer a-newer-token"
