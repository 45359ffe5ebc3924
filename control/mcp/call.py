"""One call of an MCP tool. It is a `Session`, so that tools and commands follow the same rules."""

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import printable
from takeback.control.interactive.conversations import InteractiveConversation
from takeback.control.mcp.call_order import QueuedCall
from takeback.control.mcp.captured_screen import CapturedScreen
from takeback.control.mcp.context import ServerContext
from takeback.control.operations.session import Session
from takeback.control.runs import attach, start
from takeback.effects.base.recorder import RunRecorder
from takeback.store.runs.stored_run import StoredRun, runs_around
from takeback.store.secrets.run_secrets import note_own_variables


class McpCall(Session):
    screen: CapturedScreen

    def __init__(self, server_context: ServerContext, queued: QueuedCall) -> None:
        super().__init__(True, server_context.temporal_flags)
        self.screen = CapturedScreen()
        self._context = server_context
        self.queued = queued
        self.run: StoredRun | None = None
        self.started_run = False
        self.journaled: Json = {}
        """What the answer says even if the tool fails."""

    @property
    def here(self) -> str:
        return self.run.spec.workspace if self.run else self._context.folder

    def run_to_read(self) -> StoredRun:
        """Return the open or newest run.

        It is looked up at each call, since a conversation's hooks may have started a new one.
        """
        self.run = attach.open_run_at(self.home, self._context.folder) or self._newest_here()
        if self.run is None:
            raise _no_run()
        return self.run

    async def run_to_revert(self) -> StoredRun:
        if run := await self._open_run():
            return run
        raise _no_run()

    async def run_to_change(self, start_label: str | None = None) -> StoredRun:
        """Return the open run, or start one."""
        run = await self._open_run()
        if run is None and (
            conversation := InteractiveConversation.open_in(self.home, self._context.folder, self.screen.warn)
        ):
            # Any other run would count the person's edits, and its next hook would start one more.
            run = self.run = conversation.open_run()
            async with self.connect(apply_tracing=True) as operator:
                await start.start_awaited(operator, run)
        elif run is None:
            folder = self._context.folder
            policy = self._context.policy_file
            async with self.connect(apply_tracing=True) as operator:
                run = await attach.attach(operator, self.home, folder, start_label, policy, warn=self.screen.warn)
            self.run = run
            self.started_run = True
            if (protected := start.protected_by(run)) != printable(run.spec.workspace):
                self.screen.warn(f"Protected: {protected}.")
        note_own_variables(run)
        return run

    async def announce_log(self, run: StoredRun) -> None:
        """Tell an attached run that its log has grown.

        A failure is only a warning, since the change is made and journaled.
        """
        try:
            if run.attached:
                async with self.connect() as operator:
                    await start.start_awaited(operator, run)  # Its first prompt may have been a moment ago.
                    await operator.announce_log(run.spec.run_id)
        except (OSError, TakebackError) as error:
            self.screen.warn(f"This is journaled, but held mail waits until the run can be reached. {error}")

    def _newest_here(self) -> StoredRun | None:
        return next(runs_around(self.home, self._context.folder), None)

    async def _open_run(self) -> StoredRun | None:
        run = self.run = attach.open_run_at(self.home, self._context.folder)
        if run:
            RunRecorder(run).check_gate()
        newest = self._newest_here()
        is_another_run = newest and (run is None or (run.attached and newest.key != run.key))
        if newest and is_another_run:
            await self._refuse_if_taken_over(newest)
        return run

    async def _refuse_if_taken_over(self, other: StoredRun) -> None:
        """Refuse the call if another run here is taken over. To work in a different run would be a way round that."""
        if other.is_superseded or other.log.state().gate == "closed":
            return
        status: Json = {}
        async with self.connect() as operator:
            try:
                status = await operator.status(other.spec.run_id)
            except TakebackError as error:
                if error.code != "unknown_run":
                    raise
        if status.get("state") == "taken-over" and not status["closed"]:
            raise TakebackError(
                "taken_over", f"Run {other.spec.run_id} is taken over by a person, so nothing was done."
            )


def _no_run() -> TakebackError:
    return TakebackError("no_run", "No run is open here. `checkpoint`, or any tool that changes something, starts one.")
