"""Following a run through its launches and waits, until it finishes or needs a person."""

import asyncio
import os
import signal
from contextlib import suppress
from dataclasses import dataclass

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.client.local import LocalOperator
from takeback.control.client.operator import polling
from takeback.control.operations.seen_events import SeenEvents
from takeback.control.operations.session import Session, signed
from takeback.control.operations.status_announcer import StatusAnnouncer
from takeback.control.output.stored_output import OutputPrinter
from takeback.control.output.waits import countdown
from takeback.store.deleted_home_check import check_run_is_stored
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.process.foreground import Foreground
from takeback.supervision.process.launch import is_over

_AWAY = ("unreachable", "no_worker", "server_failed", "worker_failed")
_BUSY_POLL = 0.02
_QUIET_POLL = 0.25
_TRY_AGAIN_AFTER = 2.0


@dataclass
class RunFollower:
    session: Session
    run: StoredRun
    printer: OutputPrinter | None
    announcer: StatusAnnouncer | None = None
    """With one, it is in charge of the run, which Ctrl-C cancels. Otherwise it only shows the output."""
    seen: SeenEvents | None = None
    """With one, what the output has led up to counts as seen."""
    interrupted: bool = False
    _cancel_sent: bool = False

    async def follow(self, foreground: Foreground | None = None) -> Json:
        """Print the run's output until it ends, and return its status.

        Temporal is asked only between launches, so a launch does not need it.
        """
        if self.announcer:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
        if foreground:
            foreground.go()  # Only now, so that no Ctrl-C can leave it running.
        warned = False
        while True:
            await self._until_launch_ends()
            try:
                async with self.session.connect() as operator:
                    if status := await self._until_next_launch(operator):
                        return status
            except TakebackError as error:
                keeps_waiting = error.code in _AWAY and self.announcer and not self.interrupted
                if not keeps_waiting:
                    raise
                if not warned:
                    self.session.screen.warn(f"{error.reason} The run goes on when it is back.")
                warned = True
                await asyncio.sleep(_TRY_AGAIN_AFTER)

    def _interrupt(self, number: int) -> None:
        """Pass a signal straight to the supervisor, which works without Temporal too."""
        self.interrupted = True
        state = self.run.log.state()
        if state.phase != "ended" and state.supervisor and is_alive(state.supervisor):
            with suppress(ProcessLookupError):
                os.kill(pid_of(state.supervisor), number)

    async def _until_launch_ends(self) -> None:
        pause = _BUSY_POLL
        size = -1
        state = self.run.log.state()
        while True:
            check_run_is_stored(self.run)
            if (grown := self.run.log.path.stat().st_size) != size:
                size = grown
                state = self.run.log.state()
                pause = _BUSY_POLL
            over = is_over(state) or not is_alive(state.supervisor)
            if self.printer and self.printer.print_more(last=over):
                pause = _BUSY_POLL
            must_send_cancel = self.interrupted and not self._cancel_sent and not is_alive(state.process)
            if over or must_send_cancel:
                return
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _QUIET_POLL)

    async def _until_next_launch(self, operator: LocalOperator) -> Json | None:
        """Wait for the next launch. If there will be none, return the status."""
        run_id = self.run.spec.run_id
        screen = self.session.screen
        with screen.ticker() as tick:
            async for _ in polling(slowest=1.0):
                check_run_is_stored(self.run)
                status = await operator.status(run_id)
                agent = status["agent"]
                state = self.run.log.state()
                if self.seen and self.printer:
                    self.printer.print_more()  # A whole launch may have passed since the last status.
                    self.seen.note(status)
                has_ended = agent["status"] in ("stopped", "finished") and not status["pending"]
                if status["closed"] or has_ended:
                    if self.printer:
                        self.printer.print_more(last=True)
                    return status
                if self.interrupted and not self._cancel_sent:
                    self._cancel_sent = True
                    with suppress(TakebackError):
                        await operator.request(run_id, "cancel", signed("Interrupted at its terminal."))
                    continue
                if self.announcer:
                    self.announcer.announce(status)
                    tick(countdown(status.get("wait")))
                has_launched = agent["status"] == "running" and state.phase != "ended" and is_alive(state.supervisor)
                if has_launched:
                    break
        return None
