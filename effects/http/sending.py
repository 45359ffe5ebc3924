"""Sending a stored request: only to a host that is allowed, and with bounded retries."""

import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import httpx
from pydantic import BaseModel

from takeback.contract.policy.http import Http, covers
from takeback.contract.text import count
from takeback.effects.base.effect import Stuck, Unavailable
from takeback.effects.base.proxies import proxy_for
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.base.socket_deadline import SocketDeadline
from takeback.effects.http.bodies import read_start
from takeback.effects.http.redaction import as_bytes, is_secret_header, references_in, shown, unredact
from takeback.store.secrets.vault import how_to_renew

GONE = (404, 410)
_TRANSIENT = (408, 425, 429, 500, 502, 503, 504)
_MOST_REDIRECTS = 5


class RequestUnanswered(Unavailable):
    """Every attempt ended with no reply, or with a transient error."""


class StoredRequest(BaseModel):
    """A request as it is stored, with references in place of its secrets."""

    method: str
    url: str
    headers: dict[str, str] = {}
    body: str = ""

    def __str__(self) -> str:
        return f"{self.method} {shown(self.url).partition('?')[0]}"


def settings_of(recorder: EffectRecorder) -> Http:
    """The policy's `[http]` table, without its rules.

    The table was checked when it was read, and its rules are read when one matches.
    """
    return Http.model_construct(**{**recorder.settings("http"), "rules": []})


def origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def not_allowed(settings: Http, url: httpx.URL) -> str | None:
    if covers(settings.allow_hosts, str(url)):
        return None
    return f"Its compensation cannot be sent: {url.netloc.decode()} is not in allow_hosts, under [http] in the policy."


def prepare(recorder: EffectRecorder, call: StoredRequest, content: bytes | None = None) -> httpx.Request:
    """Build the request to send, with its secrets back in. Raises if it cannot be sent."""
    url = httpx.URL(unredact(recorder.vault, call.url, renewed=True))
    if why := not_allowed(settings_of(recorder), url):
        raise Stuck(why)
    headers = {
        name: as_bytes(unredact(recorder.vault, value, renewed=True).strip()) for name, value in call.headers.items()
    }
    headers.setdefault("user-agent", b"takeback")  # Some servers refuse a request with none.
    if broken := [name for name, value in headers.items() if any(byte in value for byte in b"\r\n\0")]:
        raise Stuck(f"The value of the header {broken[0]} has a line break in it, so nothing was sent.")
    content = content or as_bytes(unredact(recorder.vault, call.body)) or None
    return httpx.Request(call.method, url, headers=[(n.encode(), v) for n, v in headers.items()], content=content)


def credentials_of(call: StoredRequest) -> dict[str, str]:
    """The names of the references that say who is asking, each with where it stands."""
    found = dict.fromkeys(references_in(call.url), "the secret in its address")
    for header, value in call.headers.items():
        for name in references_in(value) if is_secret_header(header) else ():
            found[name] = f"the whole {header} header" if value == f"${{{name}}}" else f"the secret in {header}"
    return found


def refused(call: StoredRequest, response: httpx.Response, lead: str | None = None) -> Stuck:
    got = f"{lead} {call}" if lead else f"Its compensation, {call},"
    hint = how_to_renew(credentials_of(call)) if response.status_code in (401, 403) else ""
    return Stuck(f"{got} got {status_of(response)}. {hint}".strip())


def fetch(recorder: EffectRecorder, call: StoredRequest, retry: bool = True) -> httpx.Response:
    """Send a read, which may be repeated freely."""
    return send(recorder, call, prepare(recorder, call), retry)


def send(
    recorder: EffectRecorder,
    call: StoredRequest,
    request: httpx.Request,
    retry: bool = True,
    on_attempt: Callable[[httpx.Response | httpx.RequestError], None] = lambda _: None,
) -> httpx.Response:
    """Send a request, and return the first reply that is neither a transient error nor a redirect.

    `on_attempt` gets the outcome of each attempt.
    """
    settings = settings_of(recorder)
    attempts = settings.max_attempts if retry else 1
    waited = 0.0
    with client_for(recorder.vault.environment, request.url, settings.timeout) as client:
        for attempt in range(1, attempts + 1):
            pause = settings.backoff * 2 ** min(attempt - 1, 20)
            try:
                on_attempt(response := _following(client, request, call, settings))
                if response.status_code not in _TRANSIENT and not is_in_progress(response):
                    return response
                trouble = f"got {status_of(response)}"
                asked = retry_after(response)
            except httpx.RequestError as error:
                on_attempt(error)
                reached = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                trouble = f"got no reply ({type(error).__name__})" if reached else f"failed ({error})"
                asked = None
            left = settings.max_wait - waited
            if asked is not None and asked > left:
                wait = f"must wait {asked:,.0f} s: more than max_wait under [http] allows"
                raise RequestUnanswered(f"{call} {trouble}, and {wait}.")
            if attempt == attempts or left <= 0:
                break
            pause = min(pause, left) if asked is None else asked
            time.sleep(pause)
            waited += pause
    bound = f" after {count(attempt, 'attempt')} (max_attempts and max_wait, under [http])" if retry else ""
    raise RequestUnanswered(f"{call} {trouble}{bound}.")


def status_of(response: httpx.Response) -> str:
    """A reply's status, with its standard phrase. The server's own words may repeat a credential."""
    return f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()


def retry_after(response: httpx.Response) -> float | None:
    text = response.headers.get("retry-after", "").strip()
    if text.isascii() and text.replace(".", "", 1).isdigit():
        return float(text)
    if then := _date(text):
        return max(0.0, then.timestamp() - server_time(response))
    return None


def server_time(response: httpx.Response) -> float:
    """The time by the server's own clock, if the reply shows it, and else by ours."""
    return (_date(response.headers.get("date", "")) or datetime.now(UTC)).timestamp()


def _date(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        found = parsedate_to_datetime(text)
        return found if found.tzinfo else found.replace(tzinfo=UTC)
    return None


def is_in_progress(response: httpx.Response) -> bool:
    """Whether the server says that it is still working on this idempotency key."""
    return response.status_code == 409 and "retry-after" in response.headers


def _exchange(client: httpx.Client, request: httpx.Request, settings: Http) -> httpx.Response:
    """Send one request, and read its reply, all within the timeout."""
    with SocketDeadline(settings.timeout) as deadline:

        def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith(".connect_tcp.complete"):
                deadline.watch(details["return_value"].get_extra_info("socket"))

        request.extensions = {**request.extensions, "trace": trace}
        try:
            response = read_start(client.send(request, stream=True), settings.max_body_size)
        except httpx.RequestError:
            if not deadline.has_passed:
                raise
        if deadline.has_passed:  # A body that was cut off may look complete.
            raise httpx.ReadTimeout("The reply took too long.", request=request)
    return response


def _following(client: httpx.Client, request: httpx.Request, call: StoredRequest, settings: Http) -> httpx.Response:
    for _ in range(_MOST_REDIRECTS + 1):
        response = _exchange(client, request, settings)
        if not response.next_request:
            return response
        if origin(response.next_request.url) != origin(request.url):
            raise Stuck(
                f"{call} was redirected to another host, {response.next_request.url.host}. That is not followed."
            )
        if response.status_code not in (307, 308):
            raise Stuck(f"{call} got {status_of(response)}, which does not tell whether it was carried out.")
        request = httpx.Request(
            request.method, response.next_request.url, headers=request.headers, content=request.content
        )
    raise Stuck(f"{call} was redirected more than {_MOST_REDIRECTS} times.")


def client_for(environment: Mapping[str, str], url: httpx.URL, timeout: float) -> httpx.Client:
    """Make a client with the run's proxy and certificates, and nothing of the worker's."""
    if url.scheme == "https":
        trusted = _trust(environment.get("SSL_CERT_FILE") or None, environment.get("SSL_CERT_DIR") or None)
    else:
        trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, and loading certificates is slow.
    limits = httpx.Limits(max_keepalive_connections=0)  # A deadline sees a socket only as it connects.
    proxy = proxy_for(str(url), environment)
    return httpx.Client(verify=trusted, proxy=proxy, timeout=timeout, limits=limits, trust_env=False)


@cache
def _trust(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file, capath=folder)
    return httpx.create_ssl_context(trust_env=False)
