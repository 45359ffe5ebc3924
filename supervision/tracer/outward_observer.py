"""Notes what reaches beyond the run's processes: the hosts and daemons that they connect to, and outward commands."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from takeback.store.runs import outward_notes
from takeback.store.runs.trace_record import FILE_NAME, TracedConnect
from takeback.store.system.process_id import identify
from takeback.supervision.tracer.destinations import HostNames, daemon_at, is_tcp
from takeback.supervision.tracer.observer import Observer, TracedProcess, TracedProgram, WatchedLaunch

if TYPE_CHECKING:
    from takeback.store.runs.stored_run import StoredRun

_LONGEST = 4096
"""The most words that are read of a command, and letters of a word."""
_NOTED = "outward effects"
"""In a process's notes: what it, or a process that started it, has been noted to do. None stands for anything."""


class OutwardObserver(Observer):
    def __init__(self, watched: WatchedLaunch) -> None:
        super().__init__(watched)
        self._names = HostNames()
        self._running: dict[int, list[dict[str, Any]]] = {}
        self._own_commands: list[tuple[int, int]] = []

    def before_connect(self, process: TracedProcess, connect: TracedConnect, fd: int) -> None:
        # A datagram socket is also connected only to choose among a name's addresses, and then sends nothing.
        if connect.family == "inet" and not is_tcp(process.pid, fd):
            return
        if daemon := daemon_at(connect, process):
            self.watched.record.note(outward_notes.DAEMON, name=daemon, pid=process.pid)
        if daemon or connect.family == "inet":
            host = self._names.of(connect.address)
            self.watched.record.note(outward_notes.HOST, launch=self.watched.launch, host=host, port=connect.port)

    def resolved(self, process: TracedProcess, names: dict[str, str]) -> None:
        self._names.answered |= names

    def asked(self, process: TracedProcess, topic: str, fields: dict[str, Any]) -> int | None:
        if topic == outward_notes.OWN_COMMAND and fields["key"] == self.watched.key:
            self._own_commands.append((process.pid, fields["words"]))
        return None

    def after_exec(self, process: TracedProcess, program: TracedProgram) -> None:
        from takeback.effects.commands.search import effect_in, search_started

        if self._own_commands and process.parent:
            with suppress(ValueError):
                self._own_commands.remove((process.parent.pid, outward_notes.hash_of(program.argv)))
                process.notes[_NOTED] = None
        if process.notes.get(_NOTED, ()) is None:
            return
        for words, why in search_started([word[:_LONGEST] for word in program.argv[:_LONGEST]], self._unprotected):
            # A launcher, a shim and the program itself are one command.
            if effect_in(why) not in (noted := process.notes.get(_NOTED, ())):
                process.notes[_NOTED] = (*noted, effect_in(why))
                self._note_start(process, words, why)

    def after_exit(self, process: TracedProcess, status: int) -> None:
        for command in self._running.pop(process.pid, ()):
            self.watched.record.note(outward_notes.OUTWARD_END, **command, status=status)

    def _note_start(self, process: TracedProcess, words: list[str], why: str) -> None:
        from takeback.contract.secrets.names import secrets_in
        from takeback.effects.commands.outward import shown
        from takeback.store.secrets.run_secrets import secrets_in_store

        line = shown(words, [*secrets_in_store(self._run), *secrets_in(process.environment())])
        command = {"launch": self.watched.launch, "process": identify(process.pid) or f"{process.pid}:0", "why": why}
        self.watched.record.note(outward_notes.OUTWARD, **command, line=line)
        self._running.setdefault(process.pid, []).append(command)
        with open(os.path.join(self.watched.folder, FILE_NAME), "rb") as record:
            os.fsync(record.fileno())  # What is about to leave outlasts a power cut, so this must too.

    def _unprotected(self) -> str:
        from takeback.contract.text import some
        from takeback.store.runs.log import RunLog

        state = RunLog(Path(self.watched.folder, "log")).state()
        return some(each["name"] for each in state.unprotected_databases or ())

    @cached_property
    def _run(self) -> "StoredRun":
        from takeback.store.home import Home
        from takeback.store.runs.stored_run import StoredRun

        return StoredRun(Home(Path(self.watched.home)), self.watched.key)
