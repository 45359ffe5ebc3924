"""Idempotency keys: whose work a replayed reply is, and when a compensation gets a new key."""

import sys
import time
from dataclasses import replace

import httpx
import pytest

from support.in_process.http_run import NO_TLS, TOKEN, api, effect_run, make_effect_run  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from takeback.effects import http
from takeback.effects.http import idempotency
from takeback.effects.revert import reverter

# ruff: noqa: F811

ORDER = {"json": {"amount": 1}, "headers": {"Idempotency-Key": "order-7"}}
BY_ORDER = {"undo": http.Undo("POST", "/refunds", json={"order": 7, "reference": "{key}"})}


def older_charge(shop, **fields):
    shop.marks_replays = True
    shop.replies["order-7"] = 201, {}, {"id": "ch_old", **fields}


def lose_reply(api, shop, **options):
    shop.script["POST /charges"] = ["lost"]
    with pytest.raises(httpx.RemoteProtocolError):
        api.post("/charges", **ORDER, **options)


def refund_keys(shop, header="idempotency-key"):
    return [each.headers[header] for each in shop.seen if each.target == "/refunds"]


def test_the_replay_of_an_older_charge_is_no_effect_of_the_run(effect_run, api, shop):
    older_charge(shop)
    assert [api.post("/charges", **ORDER).json()["id"] for _ in range(2)] == ["ch_old"] * 2
    assert effect_run.effects == [] and effect_run.rollback() == [] and shop.refunds == []


@pytest.mark.parametrize("extensions", [{}, BY_ORDER])
@pytest.mark.parametrize("first_reply", ["lost", "heard"])
def test_the_replay_of_the_runs_own_charge_is_refunded_once(effect_run, api, shop, first_reply, extensions):
    shop.marks_replays = True
    if first_reply == "lost":
        lose_reply(api, shop, extensions=extensions)
    for _ in range(3):
        api.post("/charges", **ORDER, extensions=extensions)
    assert effect_run.rollback() == []
    api.post("/charges", **ORDER, extensions=extensions)  # As the run's retry would.
    assert effect_run.rollback() == []
    assert len(shop.charges) == len(shop.refunds) == len(refund_keys(shop)) == 1


@pytest.mark.parametrize("extensions", [{}, BY_ORDER])
def test_a_lost_reply_does_not_make_an_older_charge_the_runs(effect_run, api, shop, extensions):
    older_charge(shop, created=int(time.time()) - 3600)
    lose_reply(api, shop, extensions=extensions)
    api.post("/charges", **ORDER, extensions=extensions)
    assert effect_run.rollback() == [] and shop.refunds == []


def test_a_replay_that_the_clients_own_transport_may_have_caused_is_named(effect_run, shop):
    class Retrying(httpx.HTTPTransport):
        def handle_request(self, request):
            try:
                return super().handle_request(request)
            except httpx.RemoteProtocolError:
                return super().handle_request(request)

    shop.marks_replays, shop.script["POST /charges"] = True, ["lost"]
    with http.track(httpx.Client(base_url=shop.url, transport=Retrying(verify=NO_TLS), trust_env=False)) as client:
        client.post("/charges", **ORDER)
    assert "replayed an earlier reply" in effect_run.rollback()[0] and shop.refunds == []


@pytest.mark.parametrize(
    "headers", [{}, {"Idempotency-Key": "{key}"}, {"Idempotency-Key": "refund-{response.id}"}], ids=str
)
def test_a_refused_refund_has_a_new_key_at_the_next_try(effect_run, api, shop, headers):
    undo = http.Undo("POST", "/refunds", json={"charge": "{response.id}"}, headers={"Request-Id": "{key}", **headers})
    api.post("/charges", json={"amount": 1}, extensions={"undo": undo})
    shop.closed_for_refunds = True
    assert ["400" in effect_run.rollback()[0] for _ in range(2)] == [True, True]
    shop.closed_for_refunds = False
    effect, site = reverter.load_effect(effect_run.recorder, effect_run.effects[0])
    effect.revert(site)
    assert effect_run.rollback() == [] and len(shop.refunds) == 1  # As after a crash.
    for header in "idempotency-key", "request-id":
        *refused, made, repeated = refund_keys(shop, header)
        assert made == repeated and len({*refused, made}) == 3


@pytest.mark.parametrize("answer", ["lost", *((status, {}, b"") for status in (408, 409, 429, 500, 503))], ids=str)
def test_any_other_trouble_keeps_the_key(make_effect_run, api, shop, answer):
    effect_run = make_effect_run("max_attempts = 1")
    api.post("/charges", json={"amount": 1})
    shop.script["POST /refunds"] = [answer]
    assert len(effect_run.rollback()) == 1 and effect_run.rollback() == []
    assert len(set(refund_keys(shop))) == len(shop.refunds) == 1


@pytest.mark.parametrize("how", ["lost reply", "crash", "release 0.3"])
def test_a_refusal_after_an_unknown_outcome_keeps_the_key(effect_run, api, shop, how, monkeypatch):
    api.post("/charges", json={"amount": 1})
    [stored], send = effect_run.effects, idempotency.send
    shop.script["POST /refunds"] = ["lost", (401, {}, b"")]
    if how != "lost reply":
        shop.script["POST /refunds"][0] = None
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(idempotency, "send", lambda *given, **named: (send(*given, **named), sys.exit()))
            effect_run.move(stored)
    if how == "release 0.3":
        stored = replace(stored, data={name: it for name, it in stored.data.items() if name != "keys_recorded"})
        (effect_run.recorder.folder / "effects" / f"http-key-{stored.key}").unlink()
    assert "401" in reverter.revert_or_redo(effect_run.recorder, stored, 1, False, False).problem
    assert reverter.revert_or_redo(effect_run.recorder, stored, 2, False, False).taken
    assert len(set(refund_keys(shop))) == len(shop.refunds) == 1


def test_a_replayed_refusal_settles_an_unknown_outcome(make_effect_run, api, shop):
    effect_run = make_effect_run("max_attempts = 1")
    api.post("/charges", json={"amount": 1})
    shop.marks_replays, shop.closed_for_refunds, shop.script["POST /refunds"] = True, True, ["lost"]
    assert "no reply" in effect_run.rollback()[0]
    shop.closed_for_refunds = False
    assert effect_run.rollback() == [] and len(shop.refunds) == 1


def test_a_token_that_has_expired_can_be_renewed_also_if_it_was_no_variable(effect_run, api, shop):
    api.post("/charges", json={"amount": 1}, headers={"Authorization": f"Bearer {TOKEN}"})
    shop.script["POST /refunds"] = [lambda request: TOKEN in request.headers["authorization"] and (401, {}, b"")] * 2
    [problem] = effect_run.rollback()
    [variable] = [word for word in problem.split() if word.startswith("TAKEBACK_RENEW_")]
    assert "the whole authorization header" in problem
    effect_run.recorder.vault.adopt({variable: "Bearer a-newer-token"})
    assert effect_run.rollback() == [] and shop.seen[-1].headers["authorization"] == "Bearer a-newer-token"
    assert "a-newer-token" not in effect_run.recorder.clean("it was Bearer a-newer-token") + effect_run.journal
