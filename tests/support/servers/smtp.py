"""A real SMTP server on loopback, which a test can make refuse, hang up or hold its answer."""

import asyncio
import socket
import ssl
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

USERNAME, PASSWORD = "shop", "correct-horse-battery"


class SmtpServer:
    def __init__(self, tls=None, starttls=None, login=None, **options):
        self.envelopes, self.logins = [], []
        self.refusals = {}
        """A reply for an address."""
        self.verdicts = []
        """The next replies to a whole message. With None it takes the message, and hangs up."""
        self.answering = threading.Event()
        self.answering.set()
        self._login = login
        options = {"enable_SMTPUTF8": True, "tls_context": starttls, "require_starttls": bool(starttls), **options}
        if login:
            options |= {"authenticator": self._authenticate, "auth_require_tls": bool(starttls)}
        self._loop = asyncio.new_event_loop()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        serving = self._loop.create_server(
            lambda: SMTP(self, hostname="post.test", loop=self._loop, **options), sock=listener, ssl=tls
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = asyncio.run_coroutine_threadsafe(serving, self._loop).result()

    def table(self, *more):
        return "\n".join(["[mail]", 'host = "127.0.0.1"', f"port = {self.port}", 'sender = "shop@a.test"', *more, ""])

    @property
    def messages(self):
        return [message_from_bytes(each.content, policy=policy.default) for each in self.envelopes]

    @property
    def subjects(self):
        return [message["Subject"] for message in self.messages]

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=self.logins[-1] == self._login, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self._login and not session.authenticated:
            return "530 Log in first"
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        verdict = self.verdicts.pop(0) if self.verdicts else "250 OK"
        if verdict is None or verdict[0] not in "45":
            self.envelopes.append(envelope)
        if verdict is None:
            server.transport.abort()
        while not self.answering.is_set():
            await asyncio.sleep(0.01)
        return verdict or "250 OK"

    async def _stop(self):
        self._server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    @contextmanager
    def away(self):
        """Its port refuses connections, and nobody else can take it."""
        self.close()
        with socket.socket() as keeper:
            keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            keeper.bind(("127.0.0.1", self.port))
            yield

    def close(self):
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


def certified(folder, name="127.0.0.1"):
    """A server's TLS context, and the file of the authority behind it."""
    import trustme

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context, folder / "ca.pem"


def new_mail(subject="Your order", text="It has shipped.\n", **headers):
    message = EmailMessage()
    for name, value in {"Subject": subject, "To": "ann@b.test", **headers}.items():
        if value is not None:
            message[name] = value
    message.set_content(text)
    return message


@pytest.fixture
def make_smtp_server():
    """Opens any number of servers."""
    opened = []
    yield lambda **options: opened.append(SmtpServer(**options)) or opened[-1]
    for each in opened:
        each.close()


@pytest.fixture
def smtp_server(make_smtp_server):
    return make_smtp_server()
