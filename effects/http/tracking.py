"""`http.track`: journaling the requests of a user's client."""

import sys
from typing import Any, TypeVar

from takeback.contract.errors import TakebackError
from takeback.effects.http.clients import httpx_client

Client = TypeVar("Client")


def track(client: Client) -> Client:
    """Journal each request of this client that may change something. Returns the same client.

    It is a client of httpx or httpx2, or a session of requests or aiohttp.
    """
    given: Any = client
    if name := next((name for name in ("httpx", "httpx2") if _is_of(client, name, "Client", "AsyncClient")), None):
        httpx_client.track(sys.modules[name], given)
    elif _is_of(client, "requests", "Session"):
        from takeback.effects.http.clients import requests_session

        requests_session.track(given)
    elif _is_of(client, "aiohttp", "ClientSession"):
        from takeback.effects.http.clients import aiohttp_session

        aiohttp_session.track(given)
    else:
        kind = f"{type(client).__module__}.{type(client).__name__}"
        taken = "a Client or an AsyncClient of httpx or httpx2, a requests.Session or an aiohttp.ClientSession"
        raise TakebackError("bad_argument", f"http.track takes {taken}, not {kind}.")
    return client


def _is_of(client: object, library: str, *classes: str) -> bool:
    """A library that is not loaded has made no client, so none has to be installed for this."""
    module = sys.modules.get(library)
    return module is not None and isinstance(client, tuple(getattr(module, name) for name in classes))
