"""Recognise the programs that do not work while they are traced, and note those that a run meets."""

import os
import shutil
import stat
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress

from takeback.supervision.tracer.observer import Observer, TracedProcess, TracedProgram, WatchedLaunch

TOPIC = "untraceable"
"""Of the note in the tracer's record. Its fields are `launch`, `program`, and `why`, which is a key of `REASONS`."""
REASONS = {
    "privileges": "needs privileges that a watched process cannot gain",
    "ptrace": "traces processes itself, as debuggers and leak checkers do",
}

_DEBUGGERS = ("gdb", "gdbserver", "gdb-multiarch", "rust-gdb", "lldb", "rust-lldb", "dlv", "rr", "strace", "ltrace")
_ROOTLESS = ("podman", "podman-compose", "buildah", "rootlesskit")
"""For any user but root, they map users with a setuid helper."""
_LEAK_CHECKERS = (b"\0libasan.so", b"\0liblsan.so", b"\0__asan_init\0", b"\0__lsan_init\0")
_SECTION = struct.Struct("<4xI16xQQI20x")
_DYNAMIC_SYMBOLS = 11
_MOST_NAMES = 16 << 20


def why_untraceable(command: Sequence[str], cwd: str, environment: Mapping[str, str]) -> str | None:
    """Say why a command's own program cannot be traced, also behind `env` or `timeout`. None if it can."""
    from takeback.effects.commands.search import programs_behind

    for program in programs_behind(command):
        place = os.path.join(cwd, program) if "/" in program else program
        path = shutil.which(place, path=environment.get("PATH"))
        if path and (why := _reason(path, environment)):
            return f"{os.path.basename(program)} {REASONS[why]}"
    return None


def _reason(path: str, environment: Mapping[str, str]) -> str | None:
    name = os.path.basename(path)
    if _gains_privileges(path) or (name in _ROOTLESS and os.geteuid() != 0):
        return "privileges"
    options = environment.get("ASAN_OPTIONS", "") + environment.get("LSAN_OPTIONS", "")
    checks_leaks = "detect_leaks=0" not in options and any(map(_dynamic_names(path).__contains__, _LEAK_CHECKERS))
    return "ptrace" if name in _DEBUGGERS or checks_leaks else None


def _gains_privileges(path: str) -> bool:
    with suppress(OSError):
        status = os.stat(path)
        if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid():
            return True
        if status.st_mode & stat.S_ISGID and status.st_mode & stat.S_IXGRP and status.st_gid != os.getegid():
            return True
        return os.geteuid() != 0 and "security.capability" in os.listxattr(path)
    return False


def _dynamic_names(path: str) -> bytes:
    """Read the names of the libraries and symbols that a 64-bit ELF program links to."""
    with suppress(OSError, struct.error, IndexError, OverflowError), open(path, "rb") as file:
        header = file.read(64)
        if header.startswith(b"\x7fELF\x02\x01"):
            start, count = struct.unpack_from("<40xQ12xH", header)
            sections = list(_SECTION.iter_unpack(os.pread(file.fileno(), count * _SECTION.size, start)))
            for kind, _, _, names in sections:
                if kind == _DYNAMIC_SYMBOLS:
                    return os.pread(file.fileno(), min(sections[names][2], _MOST_NAMES), sections[names][1])
    return b""


class UntraceableObserver(Observer):
    """Tells such a program's user why it is going to fail, and notes it if it does.

    Some do well without their privileges, as `ping` and `ssh-agent` do. Those are no reason to call a person.
    """

    def __init__(self, watched: WatchedLaunch) -> None:
        super().__init__(watched)
        self._without_privileges: dict[int, str] = {}
        self._debuggers: set[str] = set()

    def untraceable(self, process: TracedProcess, why: str, program: TracedProgram) -> None:
        from takeback.contract.text import printable

        name = printable(os.path.basename(program.path))
        if why == "ptrace" and name in self._debuggers:  # One tries several times.
            return
        process.say(f"takeback: {name} {REASONS[why]}, so it may fail here. It works with --watch folder.")
        if why == "privileges":
            self._without_privileges[process.pid] = name
        else:
            self._debuggers.add(name)
            self._note(name, why)

    def after_exit(self, process: TracedProcess, status: int) -> None:
        if (name := self._without_privileges.pop(process.pid, None)) and status != 0:
            self._note(name, "privileges")

    def _note(self, program: str, why: str) -> None:
        self.watched.record.note(TOPIC, launch=self.watched.launch, program=program, why=why)
