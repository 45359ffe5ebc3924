"""The entry point of the effect process: `effect_worker JOBS STOP_PIPE`, each a file descriptor.

It does one job after another. When its stop pipe closes, because the server says so or has died, it interrupts the job,
answers for it, and ends.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from takeback.contract.errors import TakebackError, explain
from takeback.contract.json_type import Json
from takeback.contract.text import MESSAGE_LIMIT, clean
from takeback.control.mcp import results
from takeback.control.mcp.secrets import known_secrets
from takeback.effects.base.interruption import cancel_drivers
from takeback.effects.base.recorder import RunRecorder, find_recorder
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun

_EXIT_TIMEOUT = 5


class EffectJob(NamedTuple):
    home: Path
    run_key: str
    work: Callable[[], Json]


class JobResult(NamedTuple):
    result: Json
    failed: bool = False
    """Then the result has the error's code and reason."""


def serve(jobs: Connection, stop_pipe: int) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_interrupt_when_closed, args=(stop_pipe,), daemon=True).start()
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            jobs.send(tuple(_do(EffectJob(*jobs.recv()))))


def _do(job: EffectJob) -> JobResult:
    run = StoredRun(Home(job.home), job.run_key)
    recorder = RunRecorder(run)
    find_recorder.set(lambda: recorder)
    with suppress(OSError):  # For relative paths, also in a database's URL.
        os.chdir(run.spec.workspace)
    try:
        return JobResult(results.fit(job.work(), known_secrets(run)))
    except (TakebackError, OSError) as error:
        cause = explain(error)
    except Exception as error:  # A driver's or a service's own error.
        cause = TakebackError(
            "failed", clean(f"{type(error).__name__}: {error}", MESSAGE_LIMIT * 3, known_secrets(run))
        )
    return JobResult({"code": cause.code, "reason": cause.reason}, failed=True)


def _interrupt_when_closed(stop_pipe: int) -> None:
    os.read(stop_pipe, 1)
    signal.alarm(_EXIT_TIMEOUT)  # It ends the process, even with no server left to kill it.
    while cancel_drivers():  # Again and again, since a cancel between two statements is lost.
        time.sleep(0.05)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


if __name__ == "__main__":
    descriptors = [int(word) for word in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    serve(Connection(descriptors[0]), descriptors[1])
