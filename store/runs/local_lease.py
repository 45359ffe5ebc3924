"""This machine's copy of a movable run's lease. Reading it needs no network, so any of the run's processes can."""

import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store.system.atomic_files import read_hint, read_json, write_json
from takeback.store.system.process_id import is_alive, pid_of

RENEW_EVERY, STOP_AFTER, KILL_AFTER = 1 / 6, 2 / 3, 5 / 6
"""Shares of the lease, counted from when its last renewal was sent."""
FIRST_RENEWAL_TIMEOUT = 120.0
PROGRESS = "progress.json"
CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC
"""It goes on while the machine sleeps."""


def clock() -> float:
    return time.clock_gettime(CLOCK)


@dataclass(frozen=True)
class LeaseTerms:
    url: str
    endpoint: str | None
    region: str | None
    pool: str
    """The task queue of the workers that have this store and its key."""
    lease: float
    epoch: int
    token: str
    """The lease is this machine's for as long as it has this in it."""


class LocalLease:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "shared"
        self.reverting = self.folder / "reverting"
        """While it exists, the records of reverts may be ahead of the uploaded files."""
        self.progress = self.folder / PROGRESS
        self._restored = self.folder / "restored.json"

    @property
    def terms(self) -> LeaseTerms | None:
        """The terms of the lease, or None for a run that is not movable."""
        fields = read_json(self.folder / "terms.json")
        return LeaseTerms(**fields) if fields else None

    def begin(self, terms: LeaseTerms) -> None:
        write_json(self.folder / "terms.json", asdict(terms))

    @property
    def uploaded(self) -> int:
        """How many bytes of the log the shared store has, at least."""
        return int(read_hint(self.folder / "uploaded") or 0)

    def note_uploaded(self, offset: int) -> None:
        write_json(self.folder / "uploaded", offset, durable=False)

    def note_restored(self) -> None:
        """Note that this copy comes from a backup.

        A revert or a delivery leaves the log as it is, so its length does not tell that a backup is out of date.
        """
        write_json(self._restored, {"part": (read_hint(self.progress) or {}).get("part")})

    def has_missed(self, newest_part: str | None) -> bool:
        """Whether anything was uploaded after the backup from which this copy comes."""
        return (restored := read_json(self._restored)) is not None and restored["part"] != newest_part

    def note_up_to_date(self) -> None:
        self._restored.unlink(missing_ok=True)

    def extend(self, renewer: str, until: float) -> None:
        write_json(self._deadline(renewer), until, durable=False)

    def forget(self, renewer: str) -> None:
        with suppress(OSError):
            self._deadline(renewer).unlink()

    def has_lapsed(self, renewer: str) -> bool:
        """Whether the lease that this process renews has run out. Then nothing of its launch may live."""
        until = read_hint(self._deadline(renewer))
        return not is_alive(renewer) or (until is not None and clock() > until)

    def await_upload(self, offset: int, renewer: str) -> None:
        """Wait until the shared store has the log up to here, under a lease that still holds."""
        started = time.monotonic()
        while not self.has_lapsed(renewer):
            is_held = self._deadline(renewer).exists()
            waited = time.monotonic() - started
            if is_held and self.uploaded >= offset:
                return
            if not is_held and waited > FIRST_RENEWAL_TIMEOUT:
                break
            time.sleep(min(0.05, 0.003 + waited / 20))
        reason = "This machine could not keep the run's lease in the shared store, so nothing was done."
        raise TakebackError(names.STORE_UNREACHABLE, reason)

    def _deadline(self, renewer: str) -> Path:
        return self.folder / f"until-{pid_of(renewer)}-{renewer.partition(':')[2]}"
