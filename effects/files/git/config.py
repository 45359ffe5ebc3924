"""Reads and edits git's `config`, by section and by key. Includes are not followed."""

import os
import re
from collections.abc import Collection

from takeback.contract.text import some

LARGEST = 1 << 20
Section = tuple[bytes, bytes]
"""Such as `(b"remote", b"origin")`."""
Key = tuple[Section, bytes]
"""With the name in lower case. A comment is its own name, and a header has none."""
_LINE = re.compile(rb"[ \t]*[#;].*\n?|(?:\\\r?[\s\S]|[^\\\n])*\\?\n?")
"""A backslash continues a value on the next line."""
_NAME = re.compile(rb"\s*(?:([A-Za-z][\w-]*)\s*(?:=\s*)?)?")
_HEADER = re.compile(rb'[ \t]*\[([\w.-]+)(?:[ \t]+"(.*)")?\]')
_URL = re.compile(rb"^[ \t]*url[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE | re.IGNORECASE)


def sections(text: bytes) -> list[tuple[Section, bytes]]:
    """Split a text into its sections. Joined, they are the text again. One may come several times."""
    found: list[tuple[Section, list[bytes]]] = [((b"", b""), [])]
    for line in text.splitlines(keepends=True):
        if header := _HEADER.match(line):
            found.append(((header[1].lower(), header[2] or b""), []))
        found[-1][1].append(line)
    return [(section, b"".join(lines)) for section, lines in found]


def remotes(text: bytes) -> dict[bytes, bytes]:
    """Return the address that each remote is fetched from."""
    urls = ((name, _URL.search(body)) for (kind, name), body in reversed(sections(text)) if kind == b"remote")
    return {name: url[1] for name, url in urls if url}


def values(text: bytes) -> dict[Key, list[bytes]]:
    found: dict[Key, list[bytes]] = {}
    for key, line in _lines(text):
        if key[1]:
            found.setdefault(key, []).append(_NAME.sub(b"", line, count=1).strip())
    return found


def changed_keys(before: bytes, after: bytes) -> set[Key]:
    was, became = values(before), values(after)
    return {key for key in was.keys() | became.keys() if was.get(key) != became.get(key)}


def with_keys_of(source: bytes, keys: Collection[Key], text: bytes) -> bytes:
    """Return `text`, with these keys as `source` has them."""
    lines, theirs = _lines(text), _lines(source)
    for key in dict.fromkeys(key for key, _ in theirs + lines if key in keys):
        section = key[0]
        returning = [line for line in theirs if line[0] == key]
        places = [at for at, (each, _) in enumerate(lines) if each == key]
        ends = [at + 1 for at, (each, _) in enumerate(lines) if each[0] == section]
        if returning and not ends:
            returning = [line for line in theirs if line[0] == (section, b"")][:1] + returning
        at = places[0] if places else ends[-1] if ends else len(lines) if section[0] else 0
        lines = lines[:at] + returning + [line for line in lines[at:] if line[0] != key]
    emptied = {section for section, _ in keys} - {section for (section, name), _ in lines if name}
    return b"".join(line for (section, _), line in lines if section not in emptied)


def named(keys: Collection[Key]) -> str:
    """Name some keys for a person, but not a comment or an address in a section's name: those may hold a password."""
    names = set()
    for (kind, subsection), name in keys:
        parts = kind, b"*" if b":" in subsection or b"@" in subsection else subsection, name
        names.add(os.fsdecode(b".".join(filter(None, parts))) if name[:1].isalpha() else "a comment")
    return some(sorted(names))


def _lines(text: bytes) -> list[tuple[Key, bytes]]:
    found: list[tuple[Key, bytes]] = []
    section: Section = (b"", b"")
    for line in filter(None, _LINE.findall(text)):
        line = line.removesuffix(b"\n") + b"\n"
        if header := _HEADER.match(line):
            section = (header[1].lower(), header[2] or b"")
            line = line[header.end() :]
            found.append(((section, b""), header[0] + b"\n"))
            if not line.strip():
                continue
        name = _NAME.match(line)
        found.append(((section, name[1].lower() if name and name[1] else line.strip()), line))
    return found
