"""One SMTP conversation, which can tell a mail that certainly did not leave from one that may have."""

import base64
import os
import re
import smtplib
import ssl
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from takeback.contract.errors import TakebackError
from takeback.contract.policy.mail import is_loopback
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.text import clean
from takeback.effects.base.socket_deadline import SocketDeadline
from takeback.effects.mail import smtplib_internals

TIMEOUT = 30.0
FINAL_REPLY_TIMEOUT = 120.0
LONGEST_CONVERSATION = 600.0
"""A revert of the mail waits for its end."""
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_CHUNK = 1 << 16


class NotSent(Exception):
    def __init__(self, why: str, is_transient: bool) -> None:
        super().__init__(why)
        self.is_transient = is_transient


class MaybeSent(Exception):
    """Raised when the server gave no clear answer, and so may have taken the mail."""


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    security: str
    ca_file: str | None
    username: str
    password: str = field(repr=False)

    @classmethod
    def of(cls, settings: Mapping[str, Any], environment: Mapping[str, str]) -> Self:
        """Read the `[mail]` settings. Raises for all that can be seen to be wrong with no connection."""

        def value(match: re.Match[str]) -> str:
            if not environment.get(match[1]):
                raise TakebackError("missing_credential", f"[mail] needs the variable {match[1]}, which is not set.")
            return environment[match[1]]

        smtplib_internals.check()
        if "host" not in settings:
            reason = "No mail server is set. Put [mail] with a host in your own settings, or in the --policy file."
            raise TakebackError("bad_policy", reason)
        if ("username" in settings) != ("password" in settings):
            raise TakebackError("bad_policy", "[mail] needs both a username and a password, or neither.")
        host = settings["host"]
        port = settings.get("port")
        security = settings.get("security") or ("tls" if port == 465 else "none" if is_loopback(host) else "starttls")
        username, password = (REFERENCE.sub(value, settings.get(key, "")) for key in ("username", "password"))
        ca_file = os.path.expanduser(settings.get("ca_file") or environment.get("SSL_CERT_FILE", "")) or None
        server = cls(host, port or _PORTS[security], security, ca_file, username, password)
        if ca_file and security != "none":
            server.tls()
        return server

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            reason = f"[mail] cannot read certificates from {self.ca_file}: {error.strerror}."
            raise TakebackError("bad_policy", clean(reason)) from None

    def said(self, code: int, words: bytes | str) -> str:
        text = words.decode(errors="replace") if isinstance(words, bytes) else words
        return clean(" ".join(f"{code} {text}".split()), 200, filter(None, [self.password])).rstrip(".")


@dataclass(frozen=True)
class Envelope:
    sender: str
    recipients: list[str]
    international: bool


def transmit(server: Server, envelope: Envelope, data: bytes, before_the_end: Callable[[], None]) -> dict[str, str]:
    """Send a mail, and return the recipients that were refused, with why.

    A server takes no mail before its closing dot.
    """
    with ExitStack() as stack:
        try:
            connection = _connect(server, stack.enter_context(SocketDeadline(LONGEST_CONVERSATION)))
            stack.callback(connection.close)
            _secure_and_log_in(server, connection)
            refused = _address(server, connection, envelope, data)
            _expect(connection.docmd("DATA"), 3)
            stuffed = re.sub(rb"(?m)^\.", b"..", data)
            for start in range(0, len(stuffed), _CHUNK):  # The time limit is for each write.
                connection.send(stuffed[start : start + _CHUNK])
            before_the_end()
        except OSError as error:
            raise _not_sent(server, error) from None
        _finish(server, connection)
        with suppress(OSError):
            connection.putcmd("QUIT")
        return refused


def _connect(server: Server, deadline: SocketDeadline) -> smtplib.SMTP:
    plain, secured = smtplib_internals.client_classes(on_connect=deadline.watch)
    # With a name of its own given, smtplib does not look this machine up.
    if server.security == "tls":
        return secured(server.host, server.port, "localhost", timeout=TIMEOUT, context=server.tls())
    return plain(server.host, server.port, "localhost", TIMEOUT)


def _secure_and_log_in(server: Server, connection: smtplib.SMTP) -> None:
    assert connection.sock
    here = connection.sock.getsockname()[0]
    there = connection.sock.getpeername()[0]
    connection.local_hostname = f"[IPv6:{here}]" if ":" in here else f"[{here}]"
    if server.security == "starttls":
        connection.starttls(context=server.tls())
    connection.ehlo_or_helo_if_needed()
    if not server.username:
        return
    if server.security == "none" and not is_loopback(there):
        raise NotSent(
            f"{server} is not on this machine, so the password would travel in the clear.", is_transient=False
        )
    if (server.username + server.password).isascii():
        connection.login(server.username, server.password)
    else:  # smtplib encodes only ASCII.
        plain = base64.b64encode(os.fsencode(f"\0{server.username}\0{server.password}")).decode()
        _expect(connection.docmd("AUTH", f"PLAIN {plain}"), 2)


def _address(server: Server, connection: smtplib.SMTP, envelope: Envelope, data: bytes) -> dict[str, str]:
    if envelope.international and not connection.has_extn("smtputf8"):
        raise NotSent(f"{server} takes no address that is not ASCII: it lacks SMTPUTF8.", is_transient=False)
    options = [f"SIZE={len(data)}"] if connection.has_extn("size") else []
    options += ["BODY=8BITMIME"] if connection.has_extn("8bitmime") and not data.isascii() else []
    options += ["SMTPUTF8"] if envelope.international else []
    _expect(connection.mail(envelope.sender, options), 2)
    replies = {recipient: connection.rcpt(recipient) for recipient in envelope.recipients}
    refused = {recipient: server.said(*reply) for recipient, reply in replies.items() if reply[0] // 100 != 2}
    if len(refused) == len(replies):
        is_transient = any(code < 500 for code, _ in replies.values())
        raise NotSent(f"{server} refused every recipient: {listed(refused)}.", is_transient)
    return refused


def _finish(server: Server, connection: smtplib.SMTP) -> None:
    try:
        assert connection.sock
        connection.sock.settimeout(FINAL_REPLY_TIMEOUT)
        code, words = connection.docmd(".")
    except OSError as error:
        raise MaybeSent(f"{server} gave no answer ({error}).") from None
    if code // 100 in (4, 5):
        raise _not_sent(server, smtplib.SMTPDataError(code, words))
    if code // 100 != 2:
        raise MaybeSent(f"{server} answered {server.said(code, words)}.")


def _expect(reply: tuple[int, bytes], first_digit: int) -> None:
    if reply[0] // 100 != first_digit:
        raise smtplib.SMTPResponseException(*reply)


def _not_sent(server: Server, error: OSError) -> NotSent:
    match error:
        case smtplib.SMTPResponseException():
            what = "refused the login" if error.smtp_code in (454, 534, 535) else "answered"
            return NotSent(f"{server} {what}: {server.said(error.smtp_code, error.smtp_error)}.", error.smtp_code < 500)
        case ssl.SSLCertVerificationError():
            return NotSent(f"The certificate of {server} is not trusted: {error.verify_message.rstrip('.')}.", False)
        case smtplib.SMTPException() if not isinstance(error, smtplib.SMTPServerDisconnected):
            return NotSent(f"{server} does not fit the security or the login in [mail]: {error}", is_transient=False)
    return NotSent(f"The conversation with {server} failed: {error.strerror or error}.", is_transient=True)


def listed(refused: Mapping[str, str]) -> str:
    return ", ".join(f"{recipient} ({why})" for recipient, why in refused.items())
