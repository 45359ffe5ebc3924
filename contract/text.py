"""Makes users' and agents' text safe for a history, a span and a terminal."""

import re
from collections.abc import Iterable, Iterator

from takeback.contract.secrets.nested_values import Span
from takeback.contract.secrets.patterns import spans_by_pattern

LABEL_LIMIT = 200
MESSAGE_LIMIT = 600
REDACTED = "[redacted]"

# C0 and C1 controls, line separators, bidirectional overrides, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-~]|[=>78])")
_SHORTEST_CUT_SECRET = 6


def printable(text: str, keep: str = "") -> str:
    """Spell out every character that a terminal would obey, except those in `keep`."""

    def escape(match: re.Match[str]) -> str:
        character = match[0]
        if character in keep:
            return character
        if "\udc80" <= character <= "\udcff":
            return f"\\x{ord(character) - 0xDC00:02x}"
        return character.encode("unicode_escape").decode()

    return _UNSAFE.sub(escape, text)


def without_escapes(text: str) -> str:
    """Remove a terminal's sequences for colours, titles and cursor moves."""
    return _ESCAPE_SEQUENCE.sub("", text)


def secret_spans(text: str, secrets: Iterable[str] = (), more: Iterable[Span] = ()) -> list[Span]:
    """Decide what to hide in a text: the known `secrets`, what looks like a secret, and `more` that the caller found.

    The spans are in order, and none touches another.
    """
    found = [*_known_spans(text, secrets), *spans_by_pattern(text), *more]
    if found:
        found += _known_spans(text, [REDACTED])  # So that redacting twice changes nothing.
    spans: list[Span] = []
    for start, end in sorted(found):
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        elif start < end:
            spans.append((start, end))
    return spans


def _known_spans(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    is_cut = "…" in text
    for secret in secrets:
        start = text.find(secret) if secret else -1
        while start >= 0:
            yield start, start + len(secret)
            start = text.find(secret, start + len(secret))
        if is_cut and len(secret) > _SHORTEST_CUT_SECRET:
            yield from _cut_spans(text, secret)


def _cut_spans(text: str, secret: str) -> Iterator[Span]:
    """Find where a label or a value was shortened in the middle of the secret."""
    head = secret[:_SHORTEST_CUT_SECRET]
    start = text.find(head)
    while start >= 0:
        end = text.find("…", start, start + len(secret))
        if end >= 0 and secret.startswith(text[start:end].rstrip("'")):
            yield start, end
        start = text.find(head, start + len(head))


def masked(text: str, spans: Iterable[Span]) -> str:
    """The text with a mark in place of each span. Its lines keep their numbers."""
    parts = []
    position = 0
    for start, end in spans:
        parts += [text[position:start], "\n".join(map(_masked_line, text[start:end].split("\n")))]
        position = end
    return "".join([*parts, text[position:]])


def _masked_line(line: str) -> str:
    """Hide one line, unless it has only a diff's signs: a diff is redacted again as part of a reply."""
    return line if line.strip("+- \t\r") in ("", REDACTED) else REDACTED


def redact(text: str, secrets: Iterable[str] = (), limit: int | None = None) -> str:
    """Hide the known `secrets`, and what looks like a secret. What lies beyond `limit` is left out unread."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"
    spans = secret_spans(text, secrets)
    return masked(text, spans) if spans else text


def clean(text: str, limit: int = MESSAGE_LIMIT, secrets: Iterable[str] = ()) -> str:
    """Redact, escape and bound a label or message. All free text passes here on its way to a history."""
    return fitted(redact(text, secrets, limit * 4), limit)


def fitted(text: str, limit: int) -> str:
    """Escape and bound a text."""
    if not text.isascii() or not text.isprintable():
        text = printable(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[str], most: int = 3, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    listed = list(items)
    rest = len(listed) - most
    return separator.join(listed[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
