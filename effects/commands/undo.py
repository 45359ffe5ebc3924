"""Running an undo command. Nothing says that it is safe to repeat, so each start is stored before it happens."""

import errno
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import IO, Self

from pydantic import BaseModel

from takeback.contract import names
from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import REDACTED, clean
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck, Unavailable
from takeback.effects.base.recorder import EffectRecorder
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.process_id import identify, is_alive, pid_of

DEFAULT_LIMIT = 600.0
_RUN_VARIABLES = (names.RUN_VARIABLE, names.LAUNCH_VARIABLE)
"""With these, the undo command would count as one of the agent's processes."""
_BUSY = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETXTBSY)
_OUTPUT_READ = 16384
_OUTPUT_SHOWN = 300


@dataclass(frozen=True)
class _Start:
    """The stored record of one start of an undo command."""

    request: str
    """The same when a revert is repeated after a crash."""
    deadline: float
    process: str | None = None
    known: bool = False
    """It ended by itself, and was seen to."""
    problem: str | None = "The worker stopped while its undo command ran."
    may_pass: bool = False
    """It never started, or has asked to be run again, as `sysexits.h` defines."""

    @classmethod
    def read(cls, site: Site) -> Self | None:
        fields = read_json(site.folder / "undo.json")
        return cls(**fields) if fields else None

    def write(self, site: Site) -> Self:
        write_json(site.folder / "undo.json", asdict(self))
        return self


class UndoCommand(BaseModel, defer_build=True):
    line: str
    """Redacted."""
    words: str
    variables: str
    """Like `words`, a reference to JSON in the vault. A null value stands for the run's own."""
    limit: float

    @classmethod
    def keep(
        cls, recorder: EffectRecorder, line: str, words: list[str], environment: Mapping[str, str], limit: float | None
    ) -> Self:
        """Store an undo command in the vault.

        It gets the command's own variables, which may say which account or cluster is meant.
        """
        # An attached run's variables are those of whoever acted last.
        shared = {} if recorder.run and recorder.run.attached else recorder.vault.environment
        own = {name: None if shared.get(name) == value else value for name, value in sorted(environment.items())}
        variables = {name: value for name, value in own.items() if name not in _RUN_VARIABLES}
        kept_words = recorder.vault.conceal(json.dumps({"words": words}))
        kept_variables = recorder.vault.conceal(json.dumps({"variables": variables}))
        return cls(line=line, words=kept_words, variables=kept_variables, limit=limit or DEFAULT_LIMIT)

    def was_started(self, site: Site) -> bool:
        start = _Start.read(site)
        return start is not None and not (start.known and start.problem)

    def check(self, site: Site, folder: str) -> str:
        start = _Start.read(site)
        if start and not _may_repeat(start, site):
            return self._result(start)
        _check_folder(folder)
        return f"Run {self.line}{' again' if start else ''}, in {folder}. What that does is not known beforehand."

    def run(self, site: Site, folder: str) -> str:
        with locked(site.folder / "lock"):
            start = _Start.read(site)
            if start:
                _wait_for_orphan(start)
            if start is None or _may_repeat(start, site):
                start = self._execute(site, folder).write(site)
        return self._result(start)

    def _result(self, start: _Start) -> str:
        if start.problem is None:
            return f"Its undo command succeeded: {self.line}"
        if start.known:
            raise Unavailable(start.problem) if start.may_pass else Stuck(start.problem)
        raise Stuck(f"{start.problem} Its outcome is unknown, so it is not repeated. --force repeats it: {self.line}")

    def _execute(self, site: Site, folder: str) -> _Start:
        _check_folder(folder)
        vault = site.recorder.vault
        words = json.loads(vault.reveal(self.words))["words"]
        own = json.loads(vault.reveal(self.variables))["variables"]
        shared = vault.environment
        environment = {name: shared[name] for name in own if name in shared}
        environment |= {name: value for name, value in own.items() if value is not None}
        environment = vault.with_renewals(environment)
        # A file and not a pipe, which a daemon would hold open, and a dead worker would break.
        with tempfile.TemporaryFile(dir=site.folder) as output:
            start = _Start(request_of(site), time.time() + self.limit).write(site)
            try:
                process = subprocess.Popen(
                    words,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    umask=site.recorder.run.spec.umask if site.recorder.run else -1,
                    start_new_session=True,
                )
            except OSError as error:
                problem = f"Its undo command could not be started ({error.strerror}): {self.line}"
                return replace(start, known=True, problem=problem, may_pass=error.errno in _BUSY)
            with suppress(OSError):  # It runs by now, so it is waited for in any case.
                start = replace(start, process=identify(process.pid)).write(site)
            try:
                status = process.wait(self.limit)
            except subprocess.TimeoutExpired:
                _kill(process.pid)
                process.wait()
                return replace(start, problem=f"Its undo command was stopped after {self.limit:g} s.")
            if status < 0:
                return replace(start, problem=f"Its undo command was killed by signal {-status}.")
            said = _output_tail(output, [*vault.secrets(), *secrets_in(environment)])
        failure = f"Its undo command exited with status {status}{said and ': '}{said or '.'}"
        return replace(start, known=True, problem=failure if status else None, may_pass=status == os.EX_TEMPFAIL)


def request_of(site: Site) -> str:
    return f"{site.moves}{'-forced' * site.force}"


def _may_repeat(start: _Start, site: Site) -> bool:
    return start.problem is not None and start.request != request_of(site) and (start.known or site.force)


def _wait_for_orphan(start: _Start) -> None:
    """Wait for an undo command that a dead worker left running, and kill it at its time limit."""
    while start.process and is_alive(start.process):
        if time.time() > start.deadline:
            _kill(pid_of(start.process))
        time.sleep(0.05)


def _kill(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _check_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        raise Stuck(f"Its undo command has to run in {folder}, which is gone.")


def _output_tail(output: IO[bytes], secrets: list[str]) -> str:
    """The end of a command's output. Redacted before it is cut short, so that no half of a secret shows."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_READ))
    text = output.read(_OUTPUT_READ).decode(errors="replace")
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return clean(" ".join(text.split()), 2 * _OUTPUT_READ)[-_OUTPUT_SHOWN:]
