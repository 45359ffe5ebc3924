"""Every use of the private names of httpx and of httpx2, which has the same ones.

They have no public way to wrap the transports of a client that exists.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from takeback.contract.library_checks import Library

TransportChooser = Callable[[Any], Any]


def library_of(module: ModuleType) -> Library:
    if module.__name__ == "httpx2":
        return Library("httpx2", module.__version__, ">=2.0,<2.19")
    return Library("httpx", module.__version__, ">=0.27,<0.30")


def transport_chooser_of(module: ModuleType, client: object) -> TransportChooser:
    """The function by which a client picks the transport for an address: its own, a mount or a proxy."""
    return library_of(module).get(client, "_transport_for_url")  # type: ignore[no-any-return]


def set_transport_chooser(client: Any, choose: TransportChooser) -> None:
    client._transport_for_url = choose


def uses_unix_socket(module: ModuleType, transport: object) -> bool:
    if type(transport) in (module.HTTPTransport, module.AsyncHTTPTransport):
        return bool(library_of(module).get(transport, "_pool._uds"))
    return bool(getattr(getattr(transport, "_pool", None), "_uds", None))
