"""Keeps a list of the files that a run's reverts and redos have written over or deleted. Each was stored first."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from takeback.store.system.atomic_files import append_to

_FILE = "replaced"


@dataclass(frozen=True)
class ReplacedFiles:
    """What one revert or redo replaced."""

    at: int
    name: str
    """Of the revert's records, such as `a3-0` for the first revert of a3."""
    ref: str
    """A changeset, whose `before` sides are what was replaced."""

    @property
    def action(self) -> str:
        return found[0] if (found := re.match(r"a\d+(?:\.\d+)*", self.name)) else "undo-command"

    @property
    def is_batch(self) -> bool:
        """Whether it is the one write of a revert of many actions, each of which has a receipt of its own too."""
        return self.name.endswith(".fold-writes")


def note_replaced(run_folder: Path | None, name: str, ref: str) -> None:
    """Add to the list, before the write. A revert's own record will not do, since a second attempt replaces that."""
    if run_folder:
        with suppress(OSError):  # A revert must be able to free a full disk, and its own record has this too.
            append_to(run_folder / _FILE, b"\n" + json.dumps(vars(ReplacedFiles(time.time_ns(), name, ref))).encode())


def receipts_in(run_folder: Path, read: Callable[[Path], Any]) -> list[ReplacedFiles]:
    """Return the list, oldest first. One changeset comes once, however many reverts or attempts had it."""
    found = sorted([*_noted(run_folder), *_in_revert_records(run_folder, read)], key=lambda receipt: receipt.at)
    first: dict[str, ReplacedFiles] = {}
    for receipt in found:
        first.setdefault(receipt.ref, receipt)
    return list(first.values())


def _noted(run_folder: Path) -> Iterator[ReplacedFiles]:
    with suppress(FileNotFoundError), (run_folder / _FILE).open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):  # A crash may have left half of one.
                yield ReplacedFiles(**json.loads(line))


def _in_revert_records(run_folder: Path, read: Callable[[Path], Any]) -> Iterator[ReplacedFiles]:
    """Read the reverts' own records.

    Only these tell of each action in a batch, and release 0.3.0 has left nothing else.
    """
    for path in (run_folder / "reverts").glob("a*-*"):
        if path.suffix in (".result", ".left") or not isinstance(record := read(path), dict):
            continue
        at = path.stat().st_mtime_ns
        if "receipt" in record:
            yield ReplacedFiles(at, path.name, record["receipt"])
        for number, step in enumerate(record.get("steps", ())):
            if "receipt" in step:
                yield ReplacedFiles(at + number, step.get("name", path.name), step["receipt"])
