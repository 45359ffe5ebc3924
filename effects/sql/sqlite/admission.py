"""What must hold before a tracked connection writes: the gate is open, and the file is claimed."""

import subprocess
import sys

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.ledger import Ledger
from takeback.store.locks import is_within
from takeback.store.runs import StoredRun

_CLAIM = "import sys; from takeback.effects.claims import claim_for; claim_for(*sys.argv[1:])"


def admit(ledger: Ledger, path: str) -> bool:
    """Raises if it must not write. False if the run's snapshots of this database record the change anyway."""
    if ledger.run is None:
        return True
    head = ledger.recorder.head()
    if any(each["name"] == path and each["snapshot"] for each in head.databases or ()):
        ledger.check_gate()
        if head.snapshot and not head.lent:
            return False
    if head.gate != "open":
        ledger.check_gate()
    roots = (ledger.run.spec.workspace, *head.tracked)
    if path and path not in (head.claimed or ()) and any(is_within(path, root) for root in roots):
        ledger.check_gate()
        _claim(ledger.run, path)
    return True


def _claim(run: StoredRun, path: str) -> None:
    """In another process: it reads the file, and a process that closes a file loses all of SQLite's locks on it."""
    command = [sys.executable, "-P", "-c", _CLAIM, str(run.home.path), run.key, path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        raise TakebackError("io_error", clean(f"{path} could not be tracked, so nothing was written. {why}"))
