"""Quote the task and people's messages in a run's output."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from takeback.contract.text import printable, redact
from takeback.store.system.atomic_files import append_to


def quote_in(output: Path, by: str | None, text: str, secrets: Iterable[str]) -> None:
    """Append what a person wrote, as `> NAME: TEXT`. It is redacted, because the output outlasts the run's close."""
    shown = redact(text.strip(), secrets).replace("\r\n", "\n")
    lines = printable(f"{by}: {shown}" if by else shown, keep="\n\t").split("\n")
    quoted = "".join(f"> {line}\n" for line in lines)
    with suppress(OSError):  # A full disk must not keep the message from the agent.
        append_to(output, (b"\n" if _ends_mid_line(output) else b"") + quoted.encode())


def _ends_mid_line(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        return size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
    return False
