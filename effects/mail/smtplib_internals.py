"""Every use of smtplib's private names. It has no public way to reach its socket before the server's greeting."""

import platform
import smtplib
import socket
from collections.abc import Callable
from typing import Any

from takeback.contract.errors import TakebackError


def check() -> None:
    """Raise unless smtplib has the method that is overridden below."""
    if not hasattr(smtplib.SMTP, "_get_socket"):
        reason = (
            f"The smtplib of Python {platform.python_version()} has no `_get_socket`, which takeback needs. "
            "That of Python 3.11 has it."
        )
        raise TakebackError("unsupported_version", reason)


def client_classes(on_connect: Callable[[socket.socket], None]) -> tuple[type[smtplib.SMTP], type[smtplib.SMTP_SSL]]:
    """`SMTP` and `SMTP_SSL`, but calling `on_connect` with the socket before any handshake or greeting."""

    class Plain(smtplib.SMTP):
        def _get_socket(self, *arguments: Any) -> Any:
            connection = super()._get_socket(*arguments)  # type: ignore[misc]
            on_connect(connection)
            return connection

    class Secured(smtplib.SMTP_SSL, Plain):
        pass

    return Plain, Secured
