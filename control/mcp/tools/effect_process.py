"""The process in which tools act outside the workspace, so that any of them can be stopped.

A thread cannot be ended while it waits for a server, a lock or a FIFO, and its memory is the server's. A process can
be killed, and that loses nothing: each effect is journaled before it is made.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe

import psutil

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.mcp.tools import effect_worker
from takeback.control.mcp.tools.effect_worker import EffectJob, JobResult
from takeback.store.system.process_id import identify

MOST_MEMORY_MB = 1000
_STOP_TIMEOUT = 2.0
_POLL = 0.02


class EffectProcess:
    """The server's handle on that process, which serves call after call until one has to be interrupted."""

    def __init__(self) -> None:
        self._jobs, theirs = Pipe()
        stop_pipe, held = os.pipe()
        self._stop_pipe = open(held, "wb")  # noqa: SIM115 - `_end` closes it
        passed = (theirs.fileno(), stop_pipe)
        try:
            # A group of its own: if the server's is killed, it must live to cancel what it has asked of a database.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", effect_worker.__name__, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=passed,
                process_group=0,
            )
        finally:
            theirs.close()
            os.close(stop_pipe)
        self.id = identify(self._process.pid)

    @property
    def is_usable(self) -> bool:
        return self._process.poll() is None

    def perform(self, job: EffectJob, reason_to_stop: Callable[[], TakebackError | None]) -> Json:
        """Return the job's result, or raise its error. Once there is a reason to stop, that is the error."""
        if stop := reason_to_stop():
            raise stop
        answer = None
        with suppress(EOFError, OSError):
            self._jobs.send(tuple(job))
            while not (stop or self._jobs.poll(_POLL)):
                stop = reason_to_stop() or self._lack_of_memory()
            if stop:
                self._stop_pipe.close()
            has_answered = not stop or (stop.code != "too_large" and self._jobs.poll(_STOP_TIMEOUT))
            if has_answered:
                answer = JobResult(*self._jobs.recv())
        if stop or answer is None:
            self._end()
        if answer and not answer.failed:  # It may have got to its end all the same.
            return answer.result
        if stop:
            raise stop
        if answer:
            raise TakebackError(answer.result["code"], answer.result["reason"])
        raise TakebackError("failed", f"The process that made the call ended, with status {self._process.returncode}.")

    def _lack_of_memory(self) -> TakebackError | None:
        with suppress(psutil.Error):
            if psutil.Process(self._process.pid).memory_info().rss > MOST_MEMORY_MB << 20:
                return TakebackError(
                    "too_large", f"It was stopped, because it took over {MOST_MEMORY_MB:,} MB of memory."
                )
        return None

    def _end(self) -> None:
        self._stop_pipe.close()
        self._jobs.close()
        self._process.kill()
        self._process.wait()


_kept: list[EffectProcess] = []


def effect_process() -> EffectProcess:
    """Return the running effect process, or start one. Only the call at the head of the queue may ask."""
    if not (_kept and _kept[0].is_usable):
        _kept[:] = [EffectProcess()]
    return _kept[0]
