"""Redacting every answer of the API that goes to a read-only user."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from takeback.contract.errors import TakebackError, explain
from takeback.control.console.redactor import RunRedactor
from takeback.control.console.responses import JsonReply, refusal

_NOT_SHOWN = "The request was refused. Only an operator is told why."
_ABOUT_THE_ID = ("unknown_run", "not_a_run", "invalid")
_NEVER_REPEATED = frozenset({"run", "after", "from", "before"})


def redacting_route(redactor_for: Callable[[str | None], Awaitable[RunRedactor]]) -> type[APIRoute]:
    """Make the route class that does so.

    `redactor_for` is given the id of the run that a request is about, if it is about one.
    """

    class RedactingRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            answer = super().get_route_handler()

            async def answer_redacted(request: Request) -> Response:
                if request.scope["console_user"].role == "operator":
                    return await answer(request)
                try:
                    response = await answer(request)
                except (TakebackError, OSError) as error:
                    response = refusal(_without_echo(explain(error), request))
                # The secrets are read after the answer, so they include any that was written while it waited.
                redactor = await redactor_for(request.query_params.get("run"))
                content = await asyncio.to_thread(redactor.json, json.loads(bytes(response.body)))
                return JsonReply(content, response.status_code)

            return answer_redacted

    return RedactingRoute


def _without_echo(error: TakebackError, request: Request) -> TakebackError:
    """Withhold an error's reason if it may repeat a viewer's words.

    What is redacted in it would tell them that they had guessed a secret.
    """
    if error.code in _ABOUT_THE_ID:
        return TakebackError(error.code, "There is no such run.")
    has_own_words = request.method != "GET" or not _NEVER_REPEATED.issuperset(request.query_params)
    if has_own_words and error.code != "read_only":
        return TakebackError(error.code, _NOT_SHOWN, error.can)
    return error
