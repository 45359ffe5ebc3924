"""A request that is already waiting when its sender loses their access."""

import asyncio
import json

import httpx
import pytest
from starlette.responses import JSONResponse

from takeback import TakebackError
from takeback.control.console.middleware import AccessMiddleware
from takeback.control.console.settings import ConsoleSettings
from takeback.control.console.tokens import ConsoleUsers
from takeback.store.home import Home


def demote_in_the_file(people, home):
    path = home.services / "people.json"
    stored = json.loads(path.read_text())
    stored["others"]["sam"]["role"] = "viewer"
    path.write_text(json.dumps(stored))


CHANGES = {
    "removed": lambda people, home: people.remove("sam"),
    "replaced": lambda people, home: people.add("sam", "operator"),
    "demoted": demote_in_the_file,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("method", "outcome"), [("GET", "data"), ("GET", None), ("POST", "data"), ("POST", "error")])
async def test_it_is_refused_whether_or_not_there_is_news(tmp_path, change, method, outcome):
    home = Home(tmp_path)
    people = ConsoleUsers(home)
    waiting, news = asyncio.Event(), asyncio.Event()

    async def long_poll(scope, receive, send):
        waiting.set()
        await news.wait()
        if outcome == "error":
            raise TakebackError("stale_question", "The agent now asks for later data.")
        await JSONResponse({"later": "data"})(scope, receive, send)

    transport = httpx.ASGITransport(AccessMiddleware(long_poll, ConsoleSettings(), people))
    headers = {"Authorization": f"Bearer {people.add('sam', 'operator')}", "Content-Type": "application/json"}
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
        poll = asyncio.create_task(client.request(method, "/api/run"))
        await waiting.wait()
        CHANGES[change](people, home)
        if outcome:
            news.set()
        response = await asyncio.wait_for(poll, 90)
    assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
