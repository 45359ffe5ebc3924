"""Starting and signalling a conversation's workflow from a thread, so that no hook depends on Temporal."""

import queue
import threading
import time
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError, explain
from takeback.control.runs import start
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.worker.daemons import Daemon

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator

_BATCH_DELAY = 1.0
_RETRY_DELAY = 5.0
_SIGNAL_TIMEOUT = 10.0


class TemporalNotifier:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._wanted: queue.SimpleQueue[tuple[StoredRun, bool, threading.Event]] = queue.SimpleQueue()
        self._operator: LocalOperator | None = None
        self.problem = "It has not answered yet."
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def expects_an_answer(self) -> bool:
        """Whether the embedded server and the worker are both up.

        This imports nothing of Temporal's, which takes long.
        """
        daemons = [Daemon(self._home.services / f"{name}.json") for name in ("server", "worker")]
        return all(daemon.pid and daemon.facts.get("ready") for daemon in daemons)

    def announce(self, run: StoredRun, at_once: bool = False) -> threading.Event:
        """Have a run's workflow started, or told that its log has grown.

        The returned event is set when that has been tried.
        """
        tried = threading.Event()
        self._wanted.put((run, at_once, tried))
        if self._thread.ident is None:  # Only now, so that a new listener answers its hook first.
            self._thread.start()
        return tried

    def _serve(self) -> None:
        import asyncio

        due: dict[str, tuple[StoredRun, float]] = {}
        waiting: list[threading.Event] = []
        with asyncio.Runner() as runner:
            while True:
                soonest = min((at for _, at in due.values()), default=None)
                try:
                    run, at_once, tried = self._wanted.get(timeout=soonest and max(soonest - time.monotonic(), 0))
                    later = due[run.key][1] if run.key in due else time.monotonic() + _BATCH_DELAY
                    due[run.key] = (run, time.monotonic() if at_once else later)
                    waiting += [tried] * at_once
                except queue.Empty:
                    runs = [run for run, _ in due.values()]
                    due = {}
                    for run in runs:
                        if not runner.run(self._notify(run)) and start.awaits_temporal(run):
                            due[run.key] = (run, time.monotonic() + _RETRY_DELAY)
                    while waiting:
                        waiting.pop().set()

    async def _notify(self, run: StoredRun) -> bool:
        """Start or signal a run's workflow, and say whether that worked.

        A run that has started catches up at its next request, so a failure loses nothing.
        """
        import asyncio

        try:
            if start.awaits_temporal(run):
                await _start_workflow(self._home, run)
            else:
                await asyncio.wait_for(self._announce(run), _SIGNAL_TIMEOUT)
        except Exception as error:
            self._operator = None
            self.problem = explain(error).reason
            return False
        return True

    async def _announce(self, run: StoredRun) -> None:
        from takeback.control.client.local import LocalOperator
        from takeback.worker.embedded.services import Services

        if self._operator is None:
            services = Services(self._home, {}, lambda text: None)
            if services.target.embedded and not services.server.is_ready:
                return  # It stays down until a command needs it.
            self._operator = LocalOperator(await services.target.connect(), services)
        try:
            await self._operator.announce_log(run.spec.run_id)
        except TakebackError as error:
            if error.code == "unknown_run":  # It cannot be revived, so nothing that it records could be undone.
                start.give_up(run)
            raise


async def _start_workflow(home: Home, run: StoredRun) -> None:
    from takeback.control.client.local import connect
    from takeback.worker.embedded.services import Services

    async with connect(Services(home, {}, lambda text: None)) as operator:
        await start.start_awaited(operator, run)
