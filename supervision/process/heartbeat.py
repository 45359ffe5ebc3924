"""The supervisor's heartbeat: it touches a file, and the worker checks that file's age in time when it was awake
itself.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.process.hang_detection import AwakeClock
from takeback.supervision.process.launch import SIGN_OF_LIFE_EVERY, has_lapsed

_BEAT_AT_LEAST_EVERY = 10.0
_FILE = "lease"  # The heartbeat's stored name. It is no movable run's lease.


def keep(run: StoredRun, also: Callable[[], None] | None = None) -> None:
    """Start the heartbeat.

    It runs by a signal, which also gets through while the supervisor takes a long snapshot or waits for a lock.
    """

    def beat(*_: object) -> None:
        with suppress(OSError):
            (run.folder / _FILE).touch(0o600)
        if also:
            also()

    if run.spec.supervision:
        every = min(run.spec.supervision.lease / 8, SIGN_OF_LIFE_EVERY if also else _BEAT_AT_LEAST_EVERY)
        beat()
        signal.signal(signal.SIGALRM, beat)
        signal.setitimer(signal.ITIMER_REAL, every, every)


class HeartbeatWatch:
    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._awake = AwakeClock()
        self._last_beat: int | None = None
        self._seen_at = 0.0

    def is_lost(self) -> bool:
        """Whether the supervisor is gone.

        Call it often. One that lives on without a heartbeat is killed, so that it cannot come back.
        """
        state = self._run.log.state()
        settings = self._run.spec.supervision
        if state.supervisor is None or not is_alive(state.supervisor) or has_lapsed(self._run, state):
            return True
        awake = self._awake()
        last_beat = None
        with suppress(OSError):
            last_beat = (self._run.folder / _FILE).stat().st_mtime_ns
        if last_beat != self._last_beat:
            self._last_beat = last_beat
            self._seen_at = awake
        elif settings and state.phase != "ended" and awake - self._seen_at > settings.lease:
            with suppress(ProcessLookupError):
                os.kill(pid_of(state.supervisor), signal.SIGKILL)
        return False
