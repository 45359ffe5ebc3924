"""The process that renews a movable run's lease and uploads the run, beside the supervisor. The launch dies with it.

It is apart from the supervisor so that either ends the agent when the other is frozen or killed.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.store.home import Home
from takeback.store.runs.local_lease import KILL_AFTER, RENEW_EVERY, STOP_AFTER, clock
from takeback.store.runs.log import LogState
from takeback.store.runs.stored_run import StoredRun
from takeback.store.shared.uploader import SharedRun
from takeback.store.system.process_id import is_alive, own_id
from takeback.supervision.failover.kill_switch import KillTimer
from takeback.supervision.process.process_tree import ProcessTree

_POLL = 0.02
_TRY_AGAIN_AFTER = 0.3
_LONGEST_OUTPUT_DELAY = 5.0


class LeaseRenewer:
    def __init__(self, run: StoredRun, launch: int, supervisor: str) -> None:
        self._run = run
        self._launch = launch
        self._supervisor = supervisor
        self._shared = SharedRun.of(run)
        self._kill_timer = KillTimer()
        self._length = self._shared.terms.lease
        self._epoch = self._shared.terms.epoch
        self._until = clock() + max(self._length, 30.0)  # Nothing is started before the first renewal.
        self._is_stuck = False
        self._uploaded_all = threading.Event()

    def keep(self) -> None:
        for job in (self._renew, self._upload):
            threading.Thread(target=job, daemon=True).start()
        while clock() < self._until and not self._uploaded_all.wait(_POLL):
            pass
        if self._uploaded_all.is_set():
            return self._shared.local_lease.forget(own_id())
        with suppress(OSError):
            self._shared.local_lease.extend(own_id(), 0)
        if not self._has_later_launch():
            self._tree().end(signal.SIGKILL)

    def _renew(self) -> None:
        """Renew the lease for as long as uploads succeed.

        A machine that cannot upload must not keep the run from those that can.
        """
        while (sent_at := clock()) < self._until:
            pause = _TRY_AGAIN_AFTER
            is_renewed = not self._is_stuck and self._attempt(self._shared.renew)
            if is_renewed and clock() < self._until:
                self._kill_timer.set(sent_at + self._length * KILL_AFTER)
                self._until = sent_at + self._length * STOP_AFTER
                pause = self._length * RENEW_EVERY
                with suppress(OSError):  # The supervisor then goes by the earlier one.
                    self._shared.local_lease.extend(own_id(), self._until)
            time.sleep(max(0, sent_at + pause - clock()))

    def _upload(self) -> None:
        log_size, due = None, 0.0
        while (self._run.folder / "spec.json").exists():  # Until a run that could not be started is discarded.
            is_over = not is_alive(self._supervisor) and (self._has_later_launch() or not self._tree().members())
            size = self._log_size()
            is_due = is_over or size != log_size or clock() > due
            if is_due:
                self._is_stuck = not self._attempt(self._shared.upload)
                if self._is_stuck:
                    time.sleep(_TRY_AGAIN_AFTER)
                    continue
                log_size = size
                due = clock() + _LONGEST_OUTPUT_DELAY
            if is_over:
                return self._uploaded_all.set()
            time.sleep(_POLL if is_alive(self._supervisor) else _TRY_AGAIN_AFTER)
        self._is_stuck = True
        self._until = 0

    def _attempt(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except Exception as error:
            cause = explain(error)
            with suppress(OSError):
                print(f"The lease renewer of launch {self._launch}: {cause.reason}", file=sys.stderr, flush=True)
            if cause.code == names.MOVED_AWAY or not self._run.folder.exists():
                self._until = 0
            return False
        return True

    def _log_size(self) -> int | None:
        with suppress(OSError):
            return self._run.log.path.stat().st_size
        return None

    def _has_later_launch(self) -> bool:
        """Whether a later launch has begun. It has its own renewer, and its processes carry the same mark."""
        with suppress(OSError, TakebackError):
            state = self._run.log.state()
            return state.launch > self._launch and state.guard != own_id()
        return False

    def _tree(self) -> ProcessTree:
        return ProcessTree(self._run.key, LogState(supervisor=self._supervisor, epoch=self._epoch))


if __name__ == "__main__":
    home, key, launch, supervisor = sys.argv[1:]
    try:
        LeaseRenewer(StoredRun(Home(Path(home)), key), int(launch), supervisor).keep()
    except (TakebackError, OSError) as failure:
        print(f"The lease renewer of launch {launch}: {explain(failure).reason}", file=sys.stderr, flush=True)
    os._exit(0)
