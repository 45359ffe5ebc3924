"""Sending one request that an agent has described, for the MCP server. All of its text is the agent's."""

import os
import re
from collections.abc import Mapping
from typing import Any

import httpx

from takeback.contract.errors import TakebackError
from takeback.contract.policy.http import READS, Http, Template, covers, is_header_text
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.text import REDACTED, clean
from takeback.effects.base.recorder import current
from takeback.effects.http import rules
from takeback.effects.http.bodies import ABOUT_THE_WIRE, read_start
from takeback.effects.http.redaction import is_secret_header
from takeback.effects.http.rules import Restore, Undo
from takeback.effects.http.sending import client_for, settings_of
from takeback.effects.http.tracking import track


def perform(
    method: str,
    url: str,
    headers: Mapping[str, str] | None = None,
    json: Any = None,
    body: str | bytes | None = None,
    undo: Undo | Restore | Mapping[str, Any] | None = None,
) -> httpx.Response:
    """Send a journaled request, and follow no redirect.

    A header may have `${NAME}` only if `[http.credentials]` lets it.
    """
    recorder = current()
    method = method.strip().upper()
    settings = settings_of(recorder) if recorder else Http()
    environment = {**os.environ, **(recorder.vault.environment if recorder else {})}
    address = _checked(method, url, headers or {}, json, body)

    def resolve(header: str, text: str, to: str) -> str:
        for name in REFERENCE.findall(text):
            if not covers(settings.credentials.get(name, ()), to):
                reason = f"The variable {name} may not be sent to {httpx.URL(to).host}."
                raise TakebackError("credential_refused", f"{reason} A person can allow it under [http.credentials].")
            if not is_secret_header(header):  # A server may store any other header, and show it.
                reason = f"The variable {name} may go only in a header for credentials, such as Authorization."
                raise TakebackError("credential_refused", reason)
            if name not in environment:
                raise TakebackError("missing_credential", f"The variable {name} is not set for this run.")
            if not is_header_text(environment[name].strip()):
                raise TakebackError("bad_request", f"The variable {name} is not one line of ASCII.")
        return REFERENCE.sub(lambda found: environment[found[1]], text).strip()

    resolved = {name: resolve(name, text, str(address)) for name, text in (headers or {}).items()}
    if plan := rules.given(undo, method):
        if method in READS:
            raise TakebackError("bad_undo", f"A {method} is a read and is not journaled, so it takes no undo.")
        if isinstance(plan.how, Template):
            if any(each.startswith("request.headers.") and is_secret_header(each) for each in plan.how.placeholders()):
                raise TakebackError("credential_refused", "An undo cannot copy a credential out of its header.")
            for name, text in (plan.how.headers or {}).items():
                resolve(name, text, str(address) if plan.how.url[0] in "/{" else plan.how.url)
    with track(client_for(environment, address, settings.timeout)) as client:
        request = client.build_request(
            method, address, headers=resolved, json=json, content=body, extensions={"undo": undo}
        )
        response = read_start(client.send(request, stream=True), settings.max_body_size)
    secrets = [environment[name].strip() for name in settings.credentials if name in environment]
    return _without(response, secrets) if secrets else response


def _checked(method: str, url: str, headers: Mapping[str, str], json: Any, body: object) -> httpx.URL:
    if not re.fullmatch("[A-Z-]{3,20}", method):
        raise TakebackError("bad_request", clean(f"{method!r} is not an HTTP method."))
    if json is not None and body is not None:
        raise TakebackError("bad_request", "A request can have json or a body, but not both.")
    for name, text in headers.items():
        is_one_line = isinstance(text, str) and is_header_text(text)
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not is_one_line:
            raise TakebackError("bad_request", clean(f"The header {name!r} must be one line of ASCII text."))
        if name.lower() == "host":
            raise TakebackError("bad_request", "The header Host cannot be set: the url names the host.")
    try:
        address = httpx.URL(url.strip())
    except (httpx.InvalidURL, ValueError):
        address = httpx.URL()
    is_valid_port = 0 < (address.port or 1) < 2**16
    if address.scheme not in ("http", "https") or not address.host or not is_valid_port:
        raise TakebackError("bad_request", "The url must be a whole http:// or https:// address.")
    return address


def _without(response: httpx.Response, secrets: list[str]) -> httpx.Response:
    """Copy a reply without these secrets. A server may repeat a header that the agent was only allowed to name."""

    def hidden(data: bytes) -> bytes:
        for secret in filter(None, secrets):
            data = data.replace(secret.encode(), REDACTED.encode())
        return data

    headers = [(name, hidden(value)) for name, value in response.headers.raw if name.lower() not in ABOUT_THE_WIRE]
    request = httpx.Request(response.request.method, response.request.url)
    content = hidden(response.content)
    return httpx.Response(
        response.status_code, headers=headers, content=content, request=request, extensions=response.extensions
    )
