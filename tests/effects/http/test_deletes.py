"""A compensation that deletes or overwrites spares what someone has edited, and claims only what it has seen."""

import json

import httpx
import pytest

from support.in_process.http_run import RULES, TOKEN, api, document, effect_run, make_effect_run, put  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from takeback.effects import http
from takeback.effects.revert import reverter

# ruff: noqa: F811

BY_NAME = {"undo": http.Undo("DELETE", "/items/{request.id}")}
DELETE_IT = {"undo": http.Undo("DELETE", "{url}")}
NOT_FOUND = (404, {}, b"")


def hold_back(shop, route, answer=(504, {}, b"")):
    """The next such request gets a gateway's timeout. Returns a function that lets it land."""
    held = []
    shop.script[route] = [lambda request: held.append(request) or answer]
    return lambda: shop.act(held[0])


def edit(shop, name="1", /, **fields):
    shop.items[name] = json.dumps(json.loads(shop.items[name]) | fields).encode()


@pytest.mark.parametrize("readable", [True, False])
@pytest.mark.parametrize("answer", [(504, {}, b""), (202, {}, b"")])
def test_a_request_that_has_not_landed_stays_stuck_until_it_has(effect_run, api, shop, readable, answer):
    shop.shows_items = readable
    land = hold_back(shop, "POST /items", answer)
    api.post("/items", json={"id": "x"}, extensions=BY_NAME)
    for force in False, True:
        [problem] = effect_run.rollback(force)
        assert "may still be carried out" in problem and "hand it back" in problem
    land()
    assert effect_run.rollback() == [] and shop.items == {}


def test_a_delete_that_is_accepted_for_anything_proves_nothing_of_a_lost_request(effect_run, api, shop):
    land = hold_back(shop, "POST /items")
    api.post("/items", json={"id": "x"}, extensions=BY_NAME)
    shop.script["DELETE /items/x"] = [(204, {}, b"")] * 2
    assert "may still be carried out" in effect_run.rollback()[0]
    land()
    assert effect_run.rollback() == [] and shop.items == {}


def test_a_put_that_has_not_landed_stays_stuck_until_it_has(effect_run, api, shop):
    put(shop, {"n": 1})
    land = hold_back(shop, "PUT /documents/a")
    api.put("/documents/a", json={"n": 2})
    assert "may still be carried out" in effect_run.rollback()[0]
    land()
    assert effect_run.rollback() == [] and document(shop) == {"n": 1}


def test_a_404_that_may_mean_not_allowed_is_stuck(effect_run, api, shop):
    api.headers["Authorization"] = f"Bearer {TOKEN}"
    api.post("/items", json={"name": "bolt"})
    shop.script["DELETE /items/1"] = [NOT_FOUND] * 2
    assert "still there" in effect_run.rollback()[0]
    shop.shows_items = False  # The token has lost its access to all of them.
    assert "a missing right" in effect_run.rollback()[0]
    shop.shows_items = True
    assert effect_run.rollback() == [] and shop.items == {}


def test_a_404_for_what_could_never_be_read_is_stuck_and_a_410_is_not(effect_run, api, shop):
    shop.shows_items = False
    api.post("/items")
    shop.script["DELETE /items/1"] = [NOT_FOUND, (410, {}, b"")]
    assert "a wrong address" in effect_run.rollback()[0]
    assert effect_run.rollback() == []


def test_what_is_known_to_be_gone_is_done(effect_run, api, shop):
    api.headers["Authorization"] = f"Bearer {TOKEN}"
    for name in "by-someone", "reply-lost", "crash":
        api.post("/items", json={"id": name})
    del shop.items["by-someone"]
    shop.script["DELETE /items/reply-lost"] = ["lost"]
    effect, site = reverter.load_effect(effect_run.recorder, effect_run.effects[-1])
    effect.revert(site)
    assert effect_run.rollback() == [] and shop.items == {}


def test_a_delete_is_read_back_and_may_only_mark_the_resource(effect_run, api, shop):
    api.post("/items", json={"name": "bolt"})
    shop.script["DELETE /items/1"] = [(204, {}, b""), lambda _: edit(shop, deleted=True) or (204, {}, b"")]
    assert "still there, unchanged" in effect_run.rollback()[0]
    effect, site = reverter.load_effect(effect_run.recorder, effect_run.effects[0])
    effect.revert(site)
    assert effect_run.rollback() == []


@pytest.mark.parametrize("change", [{"name": "nut"}, {"note": "mine"}, {"size": {"mm": 5}}, {"version": 2}])
def test_what_someone_has_edited_is_left_unless_forced(effect_run, api, shop, change):
    api.post("/items", json={"name": "bolt", "size": {"mm": 4}, "version": 1})
    edit(shop, **change)
    [problem] = effect_run.rollback()
    assert effect_run.preview()[0].problem == problem and f"changed since, in {next(iter(change))}" in problem
    assert "1" in shop.items and "A later change is lost" in effect_run.preview(force=True)[0].will[0]
    assert effect_run.rollback(force=True) == [] and shop.items == {}


def test_an_edit_is_seen_in_text_and_just_before_the_delete_and_after_a_lost_reply(effect_run, api, shop):
    api.put("/documents/text", content="ours", extensions=DELETE_IT)
    shop.documents["text"] = ("text/plain", b"theirs")
    api.put("/documents/race", json={"n": 1}, extensions=DELETE_IT)
    shop.script = {"DELETE /documents/race": [lambda _: put(shop, {"n": 2}, "race")], "POST /items": ["lost"]}
    with pytest.raises(httpx.RemoteProtocolError):
        api.post("/items", json={"id": "x", "name": "bolt"}, extensions=BY_NAME)
    edit(shop, "x", name="nut")
    assert ["changed since" in each for each in effect_run.rollback()] == [True] * 3
    assert (list(shop.documents), list(shop.items)) == (["text", "race"], ["x"])


def test_what_cannot_be_compared_any_more_is_not_deleted(effect_run, api, shop):
    api.post("/items", json={"name": "bolt"})
    shop.script["GET /items/1"] = [(403, {}, b"")]
    assert "cannot be compared" in effect_run.rollback()[0] and "1" in shop.items


def test_volatile_fields_are_no_edit(make_effect_run, api, shop):
    effect_run = make_effect_run(rules=RULES.replace("status = 201", 'ignore = ["job.phase"]'))
    api.post("/items", json={"name": "bolt"})
    api.post("/items", json={"name": "nut"}, extensions={"undo": http.Undo("DELETE", "/items/2", ignore="phase")})
    edit(shop, updated_at="later", meta={"resourceVersion": 7}, job={"phase": "ready"})
    edit(shop, "2", phase="ready")
    shop.script["GET /items/2"] = [lambda _, n=n: edit(shop, "2", signed_link=n) for n in range(2)]
    assert effect_run.rollback() == [] and shop.items == {}


def test_the_runs_own_reverted_edits_are_no_conflict(effect_run, api, shop):
    def count_writes(request):
        fields = json.loads(request.body) | {"seq": len(shop.changes)}
        return put(shop, fields) or (200, {}, b"")

    shop.script["PUT /documents/a"] = [count_writes] * 5
    api.put("/documents/a", json={"n": 1}, extensions=DELETE_IT)
    api.put("/documents/a", json={"n": 2})
    api.put("/documents/b", json={"n": 1}, extensions=DELETE_IT)
    api.patch("/documents/b", json={"n": 2}, extensions={"undo": http.Undo("PATCH", "{url}", json={"n": 1})})
    api.put("/documents/c", json={"n": 1}, extensions=DELETE_IT)
    api.put("/documents/c", json={"n": 2}, extensions=DELETE_IT)
    assert [each.problem for each in effect_run.preview()] == [None] * 6
    assert effect_run.rollback() == [] and shop.documents == {}


@pytest.mark.parametrize(
    ("method", "body", "theirs", "is_stuck"),
    [
        ("PUT", "json", {"n": 2, "note": "mine"}, True),
        ("PATCH", "json", {"n": 3}, True),
        ("PATCH", "data", {"n": 3}, True),
        ("PATCH", "json", {"n": 2, "note": "mine"}, False),
        ("PATCH", "data", {"n": "1", "note": "mine"}, False),
        ("PUT", "json", {"n": "1", "updated_at": 5}, False),
    ],
)
def test_an_undo_that_writes_spares_the_edits_that_it_would_overwrite(
    effect_run, api, shop, method, body, theirs, is_stuck
):
    api.put("/documents/a", json={"n": 2}, extensions={"undo": http.Undo(method, "{url}", **{body: {"n": "1"}})})
    put(shop, theirs)
    shop.script[f"{method} /documents/a"] = [(204, {}, b"")]
    assert bool(effect_run.preview()[0].problem) == bool(effect_run.rollback()) == is_stuck
    assert len(shop.changes) == 2 - is_stuck
    assert effect_run.rollback(force=True) == [] and len(shop.changes) == 2


def test_an_undo_that_puts_back_what_was_deleted_spares_a_new_one_of_that_name(effect_run, api, shop):
    for name in "ab":
        put(shop, {"n": 1}, name)
        api.delete(f"/documents/{name}", extensions={"undo": http.Undo("PUT", "{url}", json={"n": 1})})
    put(shop, {"n": "theirs"}, "b")
    assert len(effect_run.rollback()) == 1 and (document(shop), document(shop, "b")) == ({"n": 1}, {"n": "theirs"})


def test_what_was_there_before_the_request_is_not_deleted(effect_run, api, shop):
    put(shop, {"n": 1})
    api.put("/documents/a", json={"n": 1}, extensions=DELETE_IT)
    shop.items["x"] = b'{"id":"x"}'
    api.post("/items", json={"id": "x"}, extensions=BY_NAME)
    assert ["was there before" in each for each in effect_run.rollback()] == [True, True]
    assert document(shop) == {"n": 1} and "x" in shop.items


def test_a_server_that_takes_no_condition_or_shows_a_page_for_any_address_is_no_obstacle(effect_run, api, shop):
    api.put("/documents/a", json={"n": 1}, extensions=DELETE_IT)
    shop.script["DELETE /documents/a"] = [lambda request: "if-match" in request.headers and (400, {}, b"")] * 2
    shop.script["GET /items/x"] = [(200, {"Content-Type": "text/html"}, b"<p>%d" % n) for n in range(9)]
    api.post("/items", json={"id": "x"}, extensions=BY_NAME)
    assert effect_run.rollback() == [] and shop.documents == shop.items == {}
