"""Replacing the credentials in a text by references to the vault, and putting them back.

In redacted text `${NAME}` is a reference and `$$` is a dollar sign, so nothing that an agent or a server wrote is read
as a reference. `${NAME|url}` and `${NAME|json}` say how the value is escaped.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote

import httpx

from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import REDACTED
from takeback.store.secrets.vault import Vault

_SHORTEST = 6
_MOST_SECRETS = 50
_NAME = r"(?:secret|token|passw(?:or)?d|passphrase|credentials?|authorization|cookie|(?:api|access|private)[-_]?key)"
_SUSPECTS = (
    rf'(?i){_NAME}(?:[-_]?key)?"\s*:\s*"((?:[^"\\]|\\.)+)"',
    rf"""(?i)(?:{_NAME}(?:[-_]?key)?|[?&](?:key|auth|code|sid|session(?:[-_]?id)?|sig)|signature)=([^\s&"'<]+)""",
    rf"(?im){_NAME}(?:[-_]?key)?(?:>([^<]+)<|(?:: | = )([^\r\n]+))",
    r"://[^\s/:@\"]*:([^\s/\"]+)@",
    r"(?i)\bbearer ([\w.~+/=-]{8,})",
    r"\b((?:sk-|[sr]k_live_|[sr]k_test_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)[\w.-]{16,})",
)
# As in a webhook's address. An id with a short prefix, such as ch_…, is not one.
_TOKEN_IN_A_PATH = r"/(?![a-z]{2,5}_)(?=[\w:-]*[a-z])(?=[\w:-]*[A-Z])([\w:-]{24,})"
_SECRET_HEADER = re.compile(rf"(?i){_NAME}|auth|session|signature|(?<!idempotency)-key$")
_PLAIN_HEADER = re.compile(r"(?i)accept.*|user-agent|content-type|cache-control|origin|referer|.*version")
_OPAQUE = re.compile(r"(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])[\w+/-]{16,}")
_NAMES_SOMETHING = re.compile(r"(?i).*(?:-id|account|tenant|organi[sz]ation|project|agent|context)")
_REFERENCE_OR_DOLLAR = re.compile(r"\$(?:\$|\{(\w+)(?:\|(url|json))?\})")
_ESCAPES: dict[str | None, Callable[[str], str]] = {
    None: str,
    "url": lambda text: quote(text, safe="", errors="surrogateescape"),
    "json": lambda text: json.dumps(text)[1:-1],
}


class RequestRedactor:
    """Takes the run's secrets, and those of one request, out of texts."""

    def __init__(self, vault: Vault, request: httpx.Request) -> None:
        self.vault = vault
        self._mark = f"ref{os.urandom(8).hex()}"
        self.of_request = {each for each in _credentials_in(request) if len(each) >= _SHORTEST}
        self._known: set[str] = set()
        self.ids: set[str] = set()
        """What a reply has called the thing that it made. In a path it may look like a token."""
        self.learn([*vault.secrets(), *secrets_in(os.environ), *self.of_request])

    def learn(self, secrets: Iterable[str]) -> None:
        self._known |= {escape(each) for each in secrets if len(each) >= _SHORTEST for escape in _ESCAPES.values()}

    def placeholder_for(self, name: str) -> str:
        """A placeholder for a variable, which survives any escaping, and which `redact` turns into a reference."""
        return f"{self._mark}{name.encode().hex()}x"

    def redact(self, text: str, escape: str = "") -> str:
        """Replace each secret by a reference, which `unredact` can resolve."""
        redacted = self._replace(text, escape == "url", self._conceal, lambda plain: plain.replace("$", "$$"))
        return self._references(redacted, escape and f"|{escape}")

    def hide(self, text: str, is_url: bool = False) -> str:
        """Remove the secrets for good, from a text that is only ever shown."""
        return self._references(self._replace(text, is_url, lambda _: REDACTED, str), "")

    def header(self, name: str, value: str) -> str:
        """Redact a header's value. Any header may be a credential, whatever its name."""
        if self._mark in value or not value or _PLAIN_HEADER.fullmatch(name):
            return self.redact(value)
        if self.vault.keeps_credentials or is_secret_header(name):
            return self.vault.conceal(value)
        # Here a reference is of use only if a variable resolves it.
        may_be_credential = _OPAQUE.search(value) and not _NAMES_SOMETHING.fullmatch(name)
        return self.vault.conceal(value) if may_be_credential else self.redact(value)

    def _conceal(self, secret: str) -> str:
        return self.vault.conceal(secret, is_credential=any(each in secret for each in self.of_request))

    def _references(self, text: str, escape: str) -> str:
        pattern = rf"{self._mark}([0-9a-f]+)x"
        return re.sub(pattern, lambda found: f"${{{bytes.fromhex(found[1]).decode()}{escape}}}", text)

    def _replace(self, text: str, is_url: bool, secret: Callable[[str], str], plain: Callable[[str], str]) -> str:
        parts = []
        done = 0
        spans = sorted(self._spans(text, is_url), key=lambda span: (span[0], -span[1]))
        if len(spans) > _MOST_SECRETS and self._mark not in text:  # Each one is a write to the vault.
            spans = [(spans[0][0], max(end for _, end in spans))]
        for start, end in spans:
            if end > done and self._mark not in text[start:end]:
                parts += [plain(text[done:start]), secret(text[max(start, done) : end])]
                done = end
        return "".join([*parts, plain(text[done:])])

    def _spans(self, text: str, is_url: bool) -> Iterator[tuple[int, int]]:
        for known in self._known:
            if known in text:
                yield from (found.span() for found in re.finditer(re.escape(known), text))
        for pattern in _SUSPECTS:
            yield from (found.span(found.lastindex or 0) for found in re.finditer(pattern, text))
        for found in re.finditer(_TOKEN_IN_A_PATH, text) if is_url else ():
            if self.vault.keeps_credentials or not any(found[1] in each for each in self.ids):
                yield found.span(1)


def unredact(vault: Vault, redacted: str, renewed: bool = False) -> str:
    """Put the secrets back.

    It takes one pass, so that a value is never read as a reference. `renewed` is as in `Vault.reveal`.
    """

    def value(found: re.Match[str]) -> str:
        return _ESCAPES[found[2]](vault.reveal(f"${{{found[1]}}}", renewed)) if found[1] else "$"

    return _REFERENCE_OR_DOLLAR.sub(value, redacted)


def references_in(redacted: str) -> list[str]:
    return [found[1] for found in _REFERENCE_OR_DOLLAR.finditer(redacted) if found[1]]


def shown(redacted: str) -> str:
    def show(found: re.Match[str]) -> str:
        return "$" if not found[1] else REDACTED if found[1].startswith("TAKEBACK_SECRET_") else f"${{{found[1]}}}"

    return _REFERENCE_OR_DOLLAR.sub(show, redacted)


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_secret_header(name: str) -> bool:
    return bool(_SECRET_HEADER.search(name))


def _credentials_in(request: httpx.Request) -> Iterator[str]:
    yield request.url.password
    yield from (found[1] for found in re.finditer(_SUSPECTS[1], f"?{request.url.query.decode()}"))
    for name, value in request.headers.multi_items():
        if name == "cookie":
            yield from (pair.partition("=")[2].strip() for pair in value.split(";"))
        elif is_secret_header(name):
            scheme, _, token = value.rpartition(" ")
            yield token
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    user, _, password = base64.b64decode(token).decode().partition(":")
                    yield password or user
