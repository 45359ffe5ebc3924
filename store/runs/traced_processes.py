"""Ask about a run's traced processes as they are now. Any process of the same user can, without the tracer's help."""

import os
from contextlib import suppress
from pathlib import Path

from takeback.contract import names
from takeback.store.runs.trace_record import TraceRecord, TracerEvent
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import is_alive, pid_of

_STOP_TIMEOUT = 10.0


def is_traced(run_folder: Path, launch: int) -> bool:
    """Whether that launch's processes are watched, or were. If not, only its folder is."""
    return any(each.launch == launch for each in TraceRecord(run_folder).tracer_events())


def was_tracer_killed(run_folder: Path, launch: int) -> bool:
    gone = {each for each in _unended(run_folder) if each.launch == launch and not is_alive(each.tracer)}
    return bool(gone and gone.intersection(_unended(run_folder)))  # It may have ended by itself just now.


def traced_pids(run_folder: Path) -> list[int]:
    """List the run's live processes, of every launch."""
    tracers = {pid_of(each.tracer): each.nested for each in _unended(run_folder) if is_alive(each.tracer)}
    mark = f"{names.LAUNCH_VARIABLE}={run_folder.name}".encode()
    found = []
    for name in os.listdir("/proc") if tracers else ():
        if name.isdecimal():
            with suppress(OSError, IndexError):
                tracer = _tracer_of(name)
                if tracer in tracers and (not tracers[tracer] or mark in _read(f"/proc/{name}/environ")):
                    found.append(int(name))
    return found


def open_for_writing(run_folder: Path) -> set[str]:
    """Return the files that the run's processes can write with no further call that the tracer sees.

    Those are open for writing or in a shared map, whoever opened them.
    """
    paths: set[str] = set()
    for pid in traced_pids(run_folder):
        paths |= written_by(pid)
    return paths


def written_by(pid: int) -> set[str]:
    """Return the files that one process has open for writing, or in a shared map that it may write."""
    paths = set()
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                # The link's own mode tells how the file was opened.
                if os.lstat(link := f"/proc/{pid}/fd/{fd}").st_mode & 0o200:
                    paths.add(os.readlink(link))
    with suppress(OSError):
        for line in _read(f"/proc/{pid}/maps").splitlines():
            fields = line.split(None, 5)
            if len(fields) == 6 and fields[1][1::2] == b"ws":
                paths.add(os.fsdecode(fields[5]).replace("\\012", "\n"))
    return {path for path in paths if path.startswith("/") and os.path.isfile(path)}


def wait_until_stopped(pids: list[int]) -> None:
    """Wait a while for traced processes to stop after a SIGSTOP.

    That takes the tracer, which may also be holding a call of theirs that it has yet to let go on.
    """
    wait_until(lambda: all(map(_has_stopped, pids)), _STOP_TIMEOUT, 0.002)


def has_died(pid: int) -> bool:
    """Whether all of a process's threads have ended, and it only waits to be reaped."""
    with suppress(OSError, IndexError):
        return all(_state(f"/proc/{pid}/task/{tid}") == b"Z" for tid in os.listdir(f"/proc/{pid}/task"))
    return False


def _has_stopped(pid: int) -> bool:
    with suppress(OSError, IndexError):
        tracer = _tracer_of(pid)
        if tracer and _state(f"/proc/{tracer}") in b"RD":
            return False
        return all(_state(f"/proc/{pid}/task/{tid}") not in b"RS" for tid in os.listdir(f"/proc/{pid}/task"))
    return True


def _state(folder: str) -> bytes:
    return _read(f"{folder}/stat").rpartition(b")")[2].split()[0]


def _tracer_of(pid: int | str) -> int:
    return int(_read(f"/proc/{pid}/status").partition(b"\nTracerPid:")[2].split(None, 1)[0])


def _unended(run_folder: Path) -> list[TracerEvent]:
    events = {(each.tracer, each.launch): each for each in TraceRecord(run_folder).tracer_events()}
    return [each for each in events.values() if each.event == "began"]


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
