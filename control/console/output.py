"""Reading a page of a run's output, as text with no terminal codes and no secrets."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import masked, printable, without_escapes
from takeback.control.console.redactor import RunRedactor
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets.digests import SecretDigests
from takeback.store.system.process_id import is_alive

PAGE = 64 << 10
_CONTEXT = 16 << 10
"""A page is redacted with this much from either side, which may be the rest of a secret or a key's heading."""
_WORD = re.compile(rb"\w")

CURSOR_CODES = (
    "Keep what redraws the screen, as single characters: CR and BS, U+001E a line up, U+001F a line down, "
    "U+001C to erase the line, and U+001D to erase all below it."
)
_ERASE_LINE, _ERASE_BELOW, _UP, _DOWN = _CODES = "\x1c\x1d\x1e\x1f"
"""A pattern takes them for white space, so they end a word as a line break does."""
_CODE = re.compile(f"[{_CODES}]")
_TO_LINE_START = re.compile(r"\x1b\[(?:[01]?G|\d{3,}D)")
# After a colour, "erase to the end" comes in the middle of words, which must stay whole to be redacted.
_ERASING_LINE = re.compile(r"(?<=\r)\x1b\[0?K|\x1b\[2K")
_ERASING_BELOW = re.compile(r"\x1b\[0?J")
_TO_OTHER_LINE = re.compile(r"\x1b\[(\d{0,4})([ABEF])")
_TALLEST_SCREEN = 200
_UNFINISHED_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*)?\Z")
_LONGEST_SEQUENCE = 32


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def page_for(
    run: StoredRun, status: Json, is_viewer: bool, start: int | None, before: int | None, cursor: bool = False
) -> Json:
    cannot_be_redacted = is_viewer and closed_at(run.folder) and not SecretDigests(run.folder).exists
    if cannot_be_redacted:
        reason = "An earlier release closed this run and forgot its secrets, so only an operator may read its output."
        raise TakebackError("hidden", reason)
    # The run may be writing, so the order counts: whether it has ended, then how much it wrote, then its secrets.
    state = run.log.state()
    may_grow = state.phase != "ended" or bool(status["agent"]["leftovers"] and is_alive(state.supervisor))
    size = size_of(run.output)
    return page_of(
        run.output, RunRedactor.of(run), start, before, size, holds_back=is_viewer and may_grow, cursor=cursor
    )


def page_of(
    path: Path,
    redactor: RunRedactor,
    start: int | None,
    before: int | None,
    size: int,
    holds_back: bool = False,
    cursor: bool = False,
) -> Json:
    """Return a page of the first `size` bytes: from `start` on, or else before an offset, or else the end.

    With `holds_back`, the output ends for now before anything that the next write could complete into a secret.
    """
    if not size:
        return {"text": "", "from": 0, "to": 0, "size": 0}
    with path.open("rb") as file:
        written = size
        if holds_back:
            size -= _unfinished(_read(file, max(0, size - _CONTEXT), size), redactor.secrets)
        if cursor:
            size -= _unfinished_sequence(_read(file, max(0, size - _LONGEST_SEQUENCE), size))
        start, end = _bounds(file, size, start, before)
        state = _read(file, max(0, start - _CONTEXT), start)
        body = _read(file, start, end)
        tail = _read(file, end, min(end + _CONTEXT, written))
    plain = _with_cursor_codes if cursor else _plain
    whole = plain(state + body + tail)
    first = _shared_length(plain(state), whole)
    last = _shared_length(plain(state + body), whole)
    text = _redacted_part(whole, redactor, first, last)
    text = printable(text, keep=f"\t\n\r\b{_CODES}") if cursor else _as_lines(text)
    return {"text": text, "from": start, "to": end, "size": size}


def _bounds(file: BinaryIO, size: int, start: int | None, before: int | None) -> tuple[int, int]:
    """Return a page's first and last offset. A page has whole lines, unless one line fills it."""
    if start is None:
        end = min(size if before is None else before, size)
        start = max(0, end - PAGE)
        start += _read(file, start, end - 1).find(b"\n") + 1 if start else 0
        return start, end
    start = min(start, size)
    end = min(start + PAGE, size)
    if end < size:
        end = start + (_read(file, start, end).rfind(b"\n") + 1 or PAGE)
    return start, end


def _unfinished(tail: bytes, secrets: Iterable[str]) -> int:
    """Count the bytes at the end that may begin a secret: the last word, or the first words of a known one."""
    line = tail.rpartition(b"\n")[2]
    word = line.rsplit(maxsplit=1)[-1] if line[-1:].strip() else b""
    length = len(word) if _WORD.search(word) else 0
    for secret in map(os.fsencode, secrets):
        start = line.find(secret[:1], max(0, len(line) - len(secret) + 1))
        while start >= 0 and not secret.startswith(line[start:]):
            start = line.find(secret[:1], start + 1)
        if start >= 0:
            length = max(length, len(line) - start)
    return length


def _unfinished_sequence(tail: bytes) -> int:
    found = _UNFINISHED_SEQUENCE.search(tail)
    return len(found[0]) if found else 0


def _redacted_part(text: str, redactor: RunRedactor, first: int, last: int) -> str:
    """Return a slice of a text, redacted in the light of the whole.

    A secret that two pages share has its mark on the first.
    """
    spans = redactor.spans(text)
    for start, end in spans:
        if start < first < end:
            line_end = text.find("\n", first, end)
            first = end if line_end < 0 else first if text[first - 1] == "\n" else line_end
    within = [
        (max(start, first) - first, min(end, last) - first) for start, end in spans if end > first and start < last
    ]
    return masked(text[first:last], within) if first < last else ""


def _shared_length(part: str, whole: str) -> int:
    if whole.startswith(part):
        return len(part)
    return next((index for index, pair in enumerate(zip(part, whole, strict=False)) if pair[0] != pair[1]), len(whole))


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    return os.pread(file.fileno(), max(0, end - start), start)


def _plain(data: bytes) -> str:
    return without_escapes(data.decode(errors="replace")).replace("\r\n", "\n")


def _with_cursor_codes(data: bytes) -> str:
    text = _CODE.sub(lambda code: printable(code[0]), data.decode(errors="replace"))
    text = _ERASING_LINE.sub(_ERASE_LINE, _TO_LINE_START.sub("\r", text))
    text = _TO_OTHER_LINE.sub(_move, _ERASING_BELOW.sub(_ERASE_BELOW, text))
    return without_escapes(text).replace("\r\n", "\n")


def _move(sequence: re.Match[str]) -> str:
    return (_UP if sequence[2] in "AF" else _DOWN) * min(int(sequence[1] or 1) or 1, _TALLEST_SCREEN)


def _as_lines(text: str) -> str:
    """Keep only the last drawing of each line that was drawn again and again, such as a progress bar."""
    return printable("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")), keep="\t\n")
