"""Git's `config`, by section. Includes are not followed."""

import re

LARGEST = 1 << 20
Section = tuple[bytes, bytes]
"""Such as `(b"remote", b"origin")`."""
_HEADER = re.compile(rb'[ \t]*\[([\w.-]+)(?:[ \t]+"(.*)")?\]')
_URL = re.compile(rb"^[ \t]*url[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE | re.IGNORECASE)


def sections(text: bytes) -> list[tuple[Section, bytes]]:
    """Joined, they are the text again. One may come several times."""
    found: list[tuple[Section, list[bytes]]] = [((b"", b""), [])]
    for line in text.splitlines(keepends=True):
        if header := _HEADER.match(line):
            found.append(((header[1].lower(), header[2] or b""), []))
        found[-1][1].append(line)
    return [(section, b"".join(lines)) for section, lines in found]


def remotes(text: bytes) -> dict[bytes, bytes]:
    """The address that each is fetched from."""
    urls = ((name, _URL.search(body)) for (kind, name), body in reversed(sections(text)) if kind == b"remote")
    return {name: url[1] for name, url in urls if url}
