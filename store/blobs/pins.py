"""Pin the blobs that a run or a step has stored, by listing them in its folder before anything else can refer to them.

So they are kept however their references are written, wherever those go, and however late they arrive.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from takeback.store.system.atomic_files import append_to, make_folder

FILE_NAME = "claims"  # The stored name of the list of pins.
_FROM_THE_START = b"all\n"
_LINE = re.compile(rb"([=>])([0-9a-f]{64})\n")


def start(owner: Path) -> None:
    """Begin the list of a new run, all of whose processes pin what they store."""
    _append(owner, _FROM_THE_START)


def are_complete(owner: Path) -> bool:
    """Whether the list has every blob that the run has stored. It does not for a run that release 0.2 started."""
    with suppress(FileNotFoundError), (owner / FILE_NAME).open("rb") as file:
        return file.readline() == _FROM_THE_START
    return False


def add(owner: Path, digests: Mapping[bytes, bool]) -> None:
    """Pin blobs. Each digest comes with whether its blob may refer to others."""
    lines = (f"{'>' if refers else '='}{digest.hex()}\n" for digest, refers in digests.items())
    _append(owner, "".join(lines).encode())


def in_lines(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    for line in lines:
        if found := _LINE.search(line):  # A full disk or a crash may have left half a line before it.
            yield bytes.fromhex(found[2].decode()), found[1] == b">"


def _append(owner: Path, data: bytes) -> None:
    append_to(make_folder(owner) / FILE_NAME, data)
