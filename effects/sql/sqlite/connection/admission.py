"""Checking the gate before a tracked connection writes, and having the run record its file's changes as SQL."""

import os
import subprocess
import sys

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.agent_calls.authors import counts_databases
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.databases.entries import found_in
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.paths import is_within

_REGISTER = (
    "import sys; from takeback.effects.tracking.workspace import record_as_sql_in; record_as_sql_in(*sys.argv[1:])"
)
_FIRST_PAGE = 4096
_registered_here: set[tuple[str, str]] = set()


def admit(recorder: EffectRecorder, path: str, is_first: bool = False) -> bool:
    """Raise if the connection must not write.

    Returns False if the run's snapshots of this database record the change anyway.
    """
    if recorder.run is None:
        return True
    state = recorder.log.state()
    is_found = path in found_in(state)
    if not is_found and any(each["name"] == path and each["snapshot"] for each in state.databases or ()):
        recorder.check_gate()
        if state.snapshot and counts_databases(recorder.run, state):
            return False
    if state.gate != "open":
        recorder.check_gate()
    roots = (recorder.run.spec.workspace, *state.tracked)
    is_stored = state.watch == "processes" or any(is_within(path, root) for root in roots)
    is_protected = is_found or (path and is_stored)
    if is_protected:
        is_known = (is_found or path in (state.claimed or ())) and (recorder.run.key, path) in _registered_here
        if not is_known or (is_first and _is_new(path)):
            recorder.check_gate()
            _register(recorder.run, path)
            _registered_here.add((recorder.run.key, path))
    return True


def register_again(path: str) -> None:
    """Register the file again before the next write, so that what others wrote comes before it in the journal."""
    _registered_here.difference_update([each for each in [*_registered_here] if each[1] == path])


def _is_new(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) <= _FIRST_PAGE


def _register(run: StoredRun, path: str) -> None:
    """Have the run record this file's changes as SQL.

    Another process does that: it reads the file, and a process that closes a file loses all of SQLite's locks on it.
    """
    command = [sys.executable, "-P", "-c", _REGISTER, str(run.home.path), run.key, path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        raise TakebackError("io_error", clean(f"{path} could not be tracked, so nothing was written. {why}"))
