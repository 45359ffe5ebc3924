"""Making a compensating request from its template. A value stays text wherever it goes."""

import json
import os
import re
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import httpx

from takeback.contract.policy.http import PLACEHOLDER, Template, is_header_text
from takeback.contract.policy.placeholders import REFERENCE
from takeback.effects.http.redaction import RequestRedactor, as_text, is_secret_header
from takeback.effects.http.rules import CompensationPlan
from takeback.effects.http.sending import StoredRequest, origin

_TOKEN = re.compile(f"{PLACEHOLDER}|{REFERENCE.pattern}")
_NOT_CARRIED = re.compile(
    r"host|connection|keep-alive|te|upgrade|expect|range|prefer|date|(?:repr-)?digest|transfer-encoding|accept-encoding"
    r"|(?:content|if|proxy|x-b3)-.*|.*(?:idempoten|request-id|correlation|trace|method|nonce).*|baggage"
    r"|.+-user-agent|.+-telemetry|x-stainless-.*"  # What an SDK says of itself.
)
_KEY_IN_A_QUERY = re.compile(r"(?i)api[-_]?(?:key|token)|(?:access|auth|private)[-_]?token")
_FOR_ONE_REQUEST = re.compile(r"(?i)(?:digest|aws4-\S+|hawk|signature|dpop|negotiate|ntlm) |oauth .*oauth_signature=")


class Unusable(Exception):
    """Raised when the compensation cannot be made. The text says why."""


@dataclass(frozen=True)
class HttpReply:
    response: httpx.Response
    body: bytes | None = None
    """None if it was not read, or is too large."""


@dataclass(frozen=True)
class ClientDefaults:
    """What a client adds to each of its requests."""

    base_url: httpx.URL = field(default_factory=httpx.URL)
    params: Container[str] = ()


def body_of(request: httpx.Request) -> bytes | None:
    """A request's body. It is None for a stream, which only the transport may read."""
    return b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else None


def carried(request: httpx.Request) -> dict[str, str]:
    """The headers that say who is asking, and not what."""
    headers = {name.decode().lower(): as_text(value) for name, value in request.headers.raw}
    return {name: value for name, value in headers.items() if not _NOT_CARRIED.fullmatch(name)}


def check_reusable(headers: dict[str, str]) -> None:
    if _FOR_ONE_REQUEST.match(headers.get("authorization", "")):
        raise Unusable("Its Authorization header is good for one request only. Give its undo a header of its own.")


@dataclass
class TemplateFiller:
    template: Template
    plan: CompensationPlan
    request: httpx.Request
    client: ClientDefaults
    redactor: RequestRedactor
    key: str
    reply: HttpReply | None = None

    def destination(self) -> httpx.URL:
        """Where the compensation will go, as far as the template tells."""
        return self.request.url if self.template.url.startswith("{") else self._absolute(self.template.url)

    def inherited(self, url: httpx.URL) -> dict[str, str]:
        """The request's headers that its compensation gets too.

        Credentials go only to the origin that they went to before.
        """
        own = {name.lower() for name in self.template.headers or {}}
        headers = carried(self.request) if origin(url) == origin(self.request.url) else {}
        check_reusable(headers := {name: value for name, value in headers.items() if name not in own})
        return headers

    def credentials(self) -> str:
        """The redacted parts of the compensation that say who is asking, as far as they are known before the reply."""
        redactor, url = self.redactor, self.destination()
        own = {name: text for name, text in (self.template.headers or {}).items() if not _TOKEN.search(text)}
        headers = {**self.inherited(url), **{name: text for name, text in own.items() if is_secret_header(name)}}
        keys = [(name, value) for name, value in self.request.url.params.multi_items() if self._is_credential(name)]
        redactor.learn(value for _, value in keys)
        query = urlencode(keys) if origin(url) == origin(self.request.url) else ""
        address = redactor.redact(f"{url.copy_with(query=None, userinfo=b'')}?{query}", "url")
        return " ".join([address, *(redactor.header(name, value) for name, value in headers.items())])

    @property
    def needs_secret_of_reply(self) -> bool:
        names = self.template.placeholders()
        return any(name.startswith("response.") and is_secret_header(name.partition(".")[2]) for name in names)

    def _is_credential(self, parameter: str) -> bool:
        return parameter in self.client.params or bool(_KEY_IN_A_QUERY.fullmatch(parameter))

    def call(self) -> StoredRequest:
        redact = self.redactor.redact
        template = self.template
        url = self.url()
        own = {name.lower(): self._header(name, text) for name, text in (template.headers or {}).items()}
        body, kind = "", None
        if template.json_ is not None:
            body = json.dumps(self._json(template.json_))
            kind = "application/json"
        elif template.data is not None:
            body = urlencode({name: self._fill(text) for name, text in template.data.items()}, quote_via=quote)
            kind = "application/x-www-form-urlencoded"
        whole = " ".join([unquote(str(url)), *own.values(), body, unquote(body)])
        if origin(url) != origin(self.request.url) and any(each in whole for each in self.redactor.of_request):
            raise Unusable("Its compensation would take the request's credentials to another host.")
        headers = {name: self.redactor.header(name, value) for name, value in self.inherited(url).items()}
        headers |= {"content-type": kind} if kind else {}
        for name, value in own.items():
            headers[name] = self.redactor.header(name, value) if is_secret_header(name) else redact(value)
        escape = "json" if template.json_ is not None else "url"
        return StoredRequest(
            method=template.method, url=redact(str(url), "url"), headers=headers, body=redact(body, escape)
        )

    def url(self) -> httpx.URL:
        text = self.template.url
        start = ""
        if first := re.match(PLACEHOLDER, text):
            text = text[first.end() :]
            start = self._address(first[1])
            start = start.partition("?")[0].removesuffix("/") if text else start
        path, mark, query = text.partition("?")
        url = self._absolute(start + self._fill(path, _segment) + mark + self._fill(query, _parameter))
        if origin(url) != origin(self.request.url):
            if first and self.template.headers:
                raise Unusable(f"{{{first[1]}}} is on another host, which must not get the undo's headers.")
            return url
        for name, value in self.request.url.params.multi_items():
            if name not in url.params and self._is_credential(name):
                self.redactor.learn([value])
                url = url.copy_with(query=b"&".join(filter(None, [url.query, urlencode({name: value}).encode()])))
        return url

    def _absolute(self, text: str) -> httpx.URL:
        """Make an address absolute. A caller's path starts at its client's base_url, as the request's did."""
        url, base = self.request.url, self.client.base_url
        if not text.startswith("/"):
            return httpx.URL(text)
        prefix = base.raw_path.decode() if not self.plan.by_policy and origin(base) == origin(url) else ""
        return httpx.URL(f"{url.scheme}://{url.netloc.decode()}{prefix.removesuffix('/')}{text}")

    def _address(self, name: str) -> str:
        own = self.request.url.copy_with(userinfo=b"", fragment=None)
        if name == "url":
            return str(own)
        text = _as_word(name, self._value(name))
        segments = re.split(r"[/\\]", unquote(text.partition("?")[0]))
        is_address = name.lower() == "response.headers.location" or re.match(r"(?i)/|https?://", text)
        has_dot_segment = {".", ".."} & set(segments)
        if not is_address or not text.isprintable() or has_dot_segment:
            raise Unusable(f"{{{name}}} is not a plain address.")
        url = own.join(text).copy_with(userinfo=b"", fragment=None)
        # A list that the thing was added to is not the thing.
        path, collection = (re.sub("/+", "/", f"{each.path}/") for each in (url, own))
        named = url.query and url.query != own.query
        is_posted_to = self.request.method == "POST" and not named
        if collection.startswith(path) and (path != collection or is_posted_to):
            raise Unusable(f"{{{name}}} is the address that was posted to, or one above it.")
        return str(url)

    def _header(self, name: str, text: str) -> str:
        if not is_header_text(filled := self._fill(text, references=True)):
            raise Unusable(f"A value for the header {name} is not one line of ASCII.")
        return filled

    def _json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._json(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._json(each) for each in value]
        if not isinstance(value, str):
            return value
        whole = re.fullmatch(PLACEHOLDER, value)
        return self._value(whole[1]) if whole else self._fill(value)

    def _fill(self, text: str, escape: Callable[[str, str], str] | None = None, references: bool = False) -> str:
        """Fill in a text's placeholders, in one pass.

        Outside of headers, a caller's text may well be an agent's, so its `${NAME}` is only text.
        """

        def replace(found: re.Match[str]) -> str:
            if found[2]:
                return self._reference(found[2]) if references or self.plan.by_policy else found[0]
            word = _as_word(found[1], self._value(found[1]))
            return escape(found[1], word) if escape else word

        return _TOKEN.sub(replace, text)

    def _reference(self, name: str) -> str:
        if name in self.redactor.vault.environment:
            return self.redactor.placeholder_for(name)
        if name not in os.environ:
            raise Unusable(f"Its compensation cannot be sent: the variable {name} is not set for this run.")
        self.redactor.learn([os.environ[name]])  # This process set it, so the worker would not have it.
        return os.environ[name]

    def _value(self, name: str) -> Any:
        source, _, rest = name.partition(".")
        found: Any
        if source in ("key", "url"):
            found = self.key if source == "key" else self._address("url")
        elif source in ("path", "query"):
            found = (self.plan.path if source == "path" else self.request.url.params).get(rest)
        elif source == "request":
            found = _look_up(rest, self.request.headers, body_of(self.request))
        else:
            found = _look_up(rest, self.reply.response.headers, self.reply.body) if self.reply else None
            needs_unread_body = self.reply and self.reply.body is None and not rest.startswith("headers.")
            if found is None and needs_unread_body:
                why = "cut short, a stream of events, or larger than max_body_size under [http]"
                raise Unusable(f"Its compensation needs {{{name}}}, but the reply was {why}.")
        if found is None:
            raise Unusable(f"Its compensation needs {{{name}}}, which the {source} did not have.")
        if isinstance(found, str) and is_secret_header(rest):
            self.redactor.learn([found])
        elif isinstance(found, str) and source == "response":
            self.redactor.ids.add(found)
        return found


def _look_up(path: str, headers: httpx.Headers, body: bytes | None) -> Any:
    if path.startswith("headers."):
        return headers.get(path.removeprefix("headers."))
    found = None
    with suppress(ValueError, RecursionError):
        found = json.loads(body or b"")
    if found is None and "x-www-form-urlencoded" in headers.get("content-type", ""):
        return dict(parse_qsl((body or b"").decode(errors="replace"))).get(path)
    for key in path.split("."):
        if isinstance(found, list):
            found = {str(index): each for index, each in enumerate(found)}
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _as_word(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise Unusable(f"{{{name}}} is a JSON object or list, where text is needed.")
    return value if isinstance(value, str) else json.dumps(value)


def _parameter(name: str, text: str) -> str:
    if not text.strip():
        raise Unusable(f"{{{name}}} is empty, so its compensation could reach something else.")
    return quote(text, safe="")


def _segment(name: str, text: str) -> str:
    """Escape a value for a path, or refuse it.

    Some servers decode a slash before they route, so escaping alone is not enough.
    """
    parts = [part.partition(";")[0].strip() for part in re.split(r"[/\\]", unquote(text))]
    changes_the_path = {".", ".."} & set(parts) or "" in (parts[0], parts[-1])
    if text and changes_the_path:
        raise Unusable(f"{{{name}}} would change the path of its compensation.")
    return _parameter(name, text)
