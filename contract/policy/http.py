"""The policy's `[http]` table, and the template of a compensating request."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationError, model_validator

from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.policy.tables import PolicyTable
from takeback.contract.policy.values import Count, Duration, Size

READS = ("GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PROPFIND", "REPORT")
RESTORABLE = ("PUT", "PATCH", "DELETE")
PLACEHOLDER = r"(?<!\$)\{((?:response|request|path|query)\.[^{}\s]+|url|key)\}"
_HOST = r"(?:(https?)://)?((?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])\.?(?::(\d{1,5}))?/?"
_PORTS = {"http": 80, "https": 443}


def _method(text: str) -> str:
    if not re.fullmatch(r"[A-Z-]{3,20}", text := text.strip().upper()):
        raise ValueError('it must be one HTTP method, such as "POST"')
    return text


def _host(text: str) -> str:
    if not re.fullmatch(_HOST, text := text.strip().lower(), re.ASCII):
        examples = '"api.example.com", "*.example.com" or "localhost:8080"'
        raise ValueError(f"it must be one host in ASCII, with no path, such as {examples}")
    return text


def _pattern(text: str) -> str:
    start = re.match(r"(?i)https?://[^/]*", text := text.strip())
    path = text[start.end() :] if start else text
    if start:
        _host(start[0])
    if not re.fullmatch(r"(/(\{\w+\}|\*|[^/{}*?#\s]*))*(/\*\*)?", path) or not text:
        parts = "A whole segment may be {name} or *, and the last may be **"
        raise ValueError(f"it must be an http:// or https:// address, or a path from /, with no query. {parts}")
    return text


def _address(text: str) -> str:
    plain = re.sub(f"{PLACEHOLDER}|{REFERENCE.pattern}", "\0", text := text.strip())
    if unknown := re.search(r"\{[^}]*\}?|\}", plain):
        known = "{response.FIELD}, {request.FIELD}, {path.NAME}, {query.NAME}, {url} or {key}"
        raise ValueError(f"{unknown[0][:60]!r} is not a placeholder (use {known})")
    if not re.fullmatch(r"(?i)(https?://[^/?#\0\s]+|\0|(?=/(?!/)))([/?][^\s#]*)?", plain) or text.startswith("$"):
        raise ValueError("it must be an http:// or https:// address with a fixed host, a path from /, or a placeholder")
    return text


def _headers(headers: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) and is_header_text(text) for name, text in headers.items()):
        raise ValueError("a header must be one line of ASCII, and its name one word")
    return headers


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


Method = Annotated[str, AfterValidator(_method)]
Hosts = Annotated[list[Annotated[str, AfterValidator(_host)]], BeforeValidator(_listed)]
Texts = dict[str, Annotated[str, BeforeValidator(_as_text)]]


class Template(PolicyTable):
    method: Method
    url: Annotated[str, AfterValidator(_address)]
    headers: Annotated[Texts, AfterValidator(_headers)] | None = None
    json_: JsonValue = Field(None, alias="json")
    data: Texts | None = None
    """A form."""

    @model_validator(mode="after")
    def _sendable(self) -> Self:
        if self.json_ is not None and self.data is not None:
            raise ValueError("it can have json or data, but not both")
        json.dumps(self.json_, allow_nan=False)
        for text in _strings([self.headers, self.json_, self.data]):
            near = re.fullmatch(r"\{\s*(\w+)[.\[][^{}]*\}", text)
            if near and not re.fullmatch(PLACEHOLDER, text):
                raise ValueError(f"{text[:60]!r} is not a placeholder (write it as in {{response.id}})")
        return self

    def placeholders(self) -> list[str]:
        texts = _strings([self.url, self.headers, self.json_, self.data])
        return [name for text in texts for name in re.findall(PLACEHOLDER, text)]


class Rule(PolicyTable):
    method: Method
    url: Annotated[str, AfterValidator(_pattern)]
    undo: Template | None = None
    restore: bool = False
    read_only: bool = False
    status: Annotated[list[Annotated[int, Field(ge=200, le=399)]], BeforeValidator(_listed)] = []  # noqa: RUF012
    """The replies after which `undo` is right. Empty for every success."""
    ignore: Annotated[list[str], BeforeValidator(_listed)] = []  # noqa: RUF012

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if sum([self.undo is not None, self.restore, self.read_only]) != 1:
            raise ValueError("it needs exactly one of undo, restore = true and read_only = true")
        if self.method in READS:
            raise ValueError(f"a {self.method} is a read, and is never journaled")
        if self.restore and self.method not in RESTORABLE:
            raise ValueError("restore is for PUT, PATCH and DELETE")
        compares = self.restore or (self.undo and self.undo.method in RESTORABLE)
        has_idle_key = (self.ignore and not compares) or (self.status and not self.undo)
        if has_idle_key:
            raise ValueError("ignore goes with restore or an undo by DELETE, PUT or PATCH, and status with undo")
        for name in self.undo.placeholders() if self.undo else ():
            if name.startswith("path.") and f"{{{name[5:]}}}" not in self.url:
                raise ValueError(f"its undo has {{{name}}}, but its url has no {{{name[5:]}}}")
        return self


class Http(PolicyTable):
    allow_hosts: Hosts = []  # noqa: RUF012
    credentials: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Hosts] = {}  # noqa: RUF012
    """The variables that an agent may name in a header, and the hosts that each may go to."""
    rules: Annotated[list[Rule], BeforeValidator(_listed)] = []  # noqa: RUF012
    max_attempts: Annotated[Count, Field(ge=1)] = 5
    backoff: Duration = 0.5
    max_wait: Duration = 120.0
    timeout: Duration = 30.0
    max_body_size: Size = 10_000_000


def add(earlier: dict[str, Any], table: Any) -> dict[str, Any]:
    try:
        given = Http.model_validate(table).model_dump(mode="json", exclude_unset=True, by_alias=True)
    except ValidationError as error:
        raise ValueError(explain(error, "http")) from None
    return {**earlier, **given}


def explain(error: ValidationError, within: str) -> str:
    """Say what is wrong in a table, with no values, which may be secrets."""
    return "; ".join(_explain(detail, (within, *detail["loc"])) for detail in error.errors()[:5])


def _explain(detail: Any, place: tuple[str | int, ...]) -> str:
    keys = [key[:60] for key in place if isinstance(key, str) and key != "[key]"]
    keys = keys[: keys.index("json") + 1] if "json" in keys else keys
    counted = "rule" if "rules" in keys else "entry"
    where = ".".join(keys) + next((f" ({counted} {key + 1})" for key in place if isinstance(key, int)), "")
    match detail["type"]:
        case "missing":
            return f"{where} is missing"
        case "model_type" | "dict_type":
            return f"{where} must be a table" + (", with a method and a url" if keys[-1] in ("undo", "rules") else "")
        case "invalid-json-value":
            return f"{where} has a value that JSON cannot hold. Put it in quotes"
        case "string_pattern_mismatch":
            return f"a key of {keys[0]}.credentials must be the name of a variable, such as SHOP_TOKEN"
        case "extra_forbidden":
            table: type[PolicyTable] = Http if keys[-2] == "http" else Rule if keys[-2] == "rules" else Template
            known = [name.rstrip("_") for name in table.model_fields]
            close = difflib.get_close_matches(keys[-1].lower(), known, 1)
            hint = f"did you mean {close[0]}" if close else f"use {', '.join(known)}"
            if keys[-1] in Http.model_fields:
                hint = "it belongs under [http], before the first rule"
            return f"{where} is not a setting ({hint})"
    return f"{where}: {detail['msg'].removeprefix('Value error, ')}"


def is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def covers(hosts: Iterable[str], url: str) -> bool:
    """Whether a URL's host is among `hosts`. An entry with neither a port nor a scheme covers them all."""
    address = urlsplit(url)
    name = (address.hostname or "").removesuffix(".")
    for entry in hosts if address.scheme in _PORTS else ():
        scheme, host, port = re.fullmatch(_HOST, entry.lower()).groups()  # type: ignore[union-attr]
        wanted = int(port) if port else _PORTS.get(scheme)
        named = name.endswith(host[1:]) if host.startswith("*.") else name == host.strip("[]")
        has_host_and_scheme = named and scheme in (None, address.scheme)
        if has_host_and_scheme and wanted in (None, address.port or _PORTS[address.scheme]):
            return True
    return False


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
