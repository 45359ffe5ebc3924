"""Background processes of a home, each known by a record of its process."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract import names
from takeback.contract.text import clean
from takeback.store.system.atomic_files import open_private, read_hint, write_json
from takeback.store.system.detached import start_through_tracer
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import identify, is_alive, pid_of

LARGEST_LOG = 10 << 20
LOSS_POLL = 2.0
_STOP_TIMEOUT = 10.0


def end_process(process: str | None, grace: float = 0) -> None:
    """Ask a process to end, kill it if it does not, and wait until it has."""
    if process is None or not is_alive(process):
        return
    with suppress(ProcessLookupError):
        os.kill(pid_of(process), signal.SIGTERM)
        timeout = _STOP_TIMEOUT + grace
        while not wait_until(lambda: not is_alive(process), timeout):
            os.kill(pid_of(process), signal.SIGKILL)


class Daemon:
    """One background process, with its record and its log."""

    def __init__(self, record: Path) -> None:
        self.record = record
        self.log = record.with_suffix(".log")

    @property
    def facts(self) -> dict[str, Any]:
        """What was recorded at its last start, whether or not it still runs."""
        return read_hint(self.record) or {}

    @property
    def pid(self) -> int | None:
        process = self.facts.get("process")
        return pid_of(process) if process and is_alive(process) else None

    def has_lost(self, process: str | None) -> bool:
        """Whether the record no longer names that process. No command can then find it, or stop it."""
        return not self.record.exists() or self.facts.get("process", process) != process

    def note(self, **facts: object) -> None:
        write_json(self.record, {**self.facts, **facts}, durable=False)

    def start(self, command: list[str], environment: Mapping[str, str], /, **facts: object) -> None:
        """Start the command in the background. It waits until it is on record, so a crash here leaves none unknown."""
        too_large = self.log.exists() and self.log.stat().st_size > LARGEST_LOG
        log = open_private(self.log, os.O_WRONLY | os.O_APPEND | (os.O_TRUNC if too_large else 0))
        waiting = ["/bin/sh", "-c", 'read go && exec "$@" </dev/null', "sh", *command]
        variables = {**environment, names.SERVICE_VARIABLE: "1"}
        folder = str(self.record.parent)
        stdin, go = os.pipe()
        try:
            pid = start_through_tracer(waiting, variables, folder, stdin, log)
            if pid is None:
                pid = subprocess.Popen(
                    waiting,
                    stdin=stdin,
                    stdout=log,
                    stderr=log,
                    cwd=folder,
                    env=variables,
                    umask=0o077,
                    start_new_session=True,
                ).pid
            write_json(self.record, {"process": identify(pid), **facts}, durable=False)
            os.write(go, b"\n")
        finally:
            for fd in (log, stdin, go):
                os.close(fd)

    def stop(self) -> int | None:
        """End it, and return the pid that it had if it was running."""
        pid, facts = self.pid, self.facts
        end_process(facts.get("process"), facts.get("grace", 0))
        return pid

    def forget(self) -> None:
        self.record.unlink(missing_ok=True)

    def last_error(self) -> str:
        """The last error in its log, or else the last line, for a message."""
        lines = self.log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if "Error" in line] or lines
        return f"{clean(errors[-1], 300) if errors else 'it said nothing'} (see {self.log})"
