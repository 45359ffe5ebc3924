"""Let a movable run's command start only under the lease, and end it when the lease lapses.

This runs in the supervisor.
"""

import select
import signal
from contextlib import suppress
from dataclasses import replace

from takeback.contract.errors import TakebackError
from takeback.store.runs.local_lease import LocalLease
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.supervision.failover import kill_switch
from takeback.supervision.process.launch import Ending
from takeback.supervision.process.process_tree import ProcessTree

_LAPSED = "The launch was stopped, because this machine could not keep the run's lease in the shared store."


class LeaseGate:
    def __init__(self, run: StoredRun, fd: int) -> None:
        self._key = run.key
        self._local_lease = LocalLease(run.folder)
        self.fd = fd
        self._log_state = LogState()
        self._is_ending = False

    def wait_for_lease(self, log: LogTransaction) -> None:
        assert log.state.guard
        self._local_lease.await_upload(log.offset, log.state.guard)
        self._log_state = replace(log.state)

    def tie(self, process_group: int) -> None:
        kill_switch.tie(self.fd, process_group)
        self.check()

    def check(self) -> None:
        """Kill the launch if the lease has lapsed.

        A signal's handler calls it, so that it gets through whatever else the supervisor is doing.
        """
        if not self._is_ending and self._has_lapsed:
            self._is_ending = True
            with suppress(TakebackError):
                ProcessTree(self._key, self._log_state).end(signal.SIGKILL)
            self._is_ending = False

    def explain(self, ending: Ending) -> Ending:
        if ending.how != "failed" or not self._has_lapsed:
            return ending
        return replace(ending, exit_code=None, message=_LAPSED, trouble={"kind": "lost"}, outcome="unknown")

    @property
    def _has_lapsed(self) -> bool:
        renewer = self._log_state.guard
        return renewer is not None and (
            bool(select.select([self.fd], [], [], 0)[0]) or self._local_lease.has_lapsed(renewer)
        )
