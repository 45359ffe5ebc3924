"""Every use of httpx's private names. It has no public way to wrap the transports of a client that exists."""

from collections.abc import Callable
from typing import Any

import httpx

from takeback.contract.library_checks import Library

HTTPX = Library("httpx", httpx.__version__, ">=0.27,<0.30")

TransportChooser = Callable[[httpx.URL], Any]


def transport_chooser_of(client: object) -> TransportChooser:
    """The function by which a client picks the transport for an address: its own, a mount or a proxy."""
    return HTTPX.get(client, "_transport_for_url")  # type: ignore[no-any-return]


def set_transport_chooser(client: Any, choose: TransportChooser) -> None:
    client._transport_for_url = choose


def uses_unix_socket(transport: object) -> bool:
    if type(transport) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport):
        return bool(HTTPX.get(transport, "_pool._uds"))
    return bool(getattr(getattr(transport, "_pool", None), "_uds", None))
