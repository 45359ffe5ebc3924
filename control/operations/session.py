"""`Session`, the context of one command or tool call: its home, its Temporal, its screen, and the run that it means."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.model.payload_redaction import has_free_text, redacted_request
from takeback.contract.secrets.names import longest_first, secrets_in
from takeback.contract.text import clean, printable
from takeback.control.output.screen import Screen
from takeback.control.runs import first_snapshot
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun, newest_called, runs_around
from takeback.store.secrets.vault import Vault, renewals_in

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator
    from takeback.control.preview.base import PreviewRun
    from takeback.worker.embedded.services import Services

_SERVICE_FAILURES = ("unreachable", "no_worker", "server_failed", "worker_failed")
_NEXT_TO_NOTHING = 1 << 20


class Session:
    def __init__(self, as_json: bool, temporal_flags: Mapping[str, str]) -> None:
        self.screen = Screen(as_json)
        self.temporal_flags = temporal_flags

    @cached_property
    def home(self) -> Home:
        return Home.locate()

    @cached_property
    def services(self) -> "Services":
        from takeback.worker.embedded.services import Services

        return Services(self.home, self.temporal_flags, self.screen.note)

    def connect(self, worker: bool = True, apply_tracing: bool = False) -> AbstractAsyncContextManager["LocalOperator"]:
        from takeback.control.client.local import connect

        return connect(self.services, worker, apply_tracing)

    @property
    def here(self) -> str:
        try:
            return os.getcwd()
        except FileNotFoundError:
            # A command may have deleted the very folder that the person's shell is in.
            if os.path.isabs(remembered := os.environ.get("PWD", "")):
                return os.path.realpath(remembered)
            raise TakebackError("workspace_missing", "The current folder has been deleted.") from None

    @property
    def enclosing_run(self) -> StoredRun | None:
        """The run whose command has started this process."""
        with suppress(TakebackError):
            run = StoredRun(self.home, os.environ.get(names.LAUNCH_VARIABLE, ""))
            if run.log.state().phase == "running":
                return run
        return None

    def runs_here(self) -> Iterator[StoredRun]:
        return runs_around(self.home, self.here)

    def newest_run(self) -> StoredRun | None:
        return next(self.runs_here(), None) or self.enclosing_run

    def starting_run(self, given: str | None) -> first_snapshot.StartingRun | None:
        """Return the run that is meant, if it has no workflow yet."""
        return first_snapshot.find(self.home, "" if given else self.here, given)

    def choose_run(self, given: str | None) -> str:
        if (starting := self.starting_run(given)) and (given or self.newest_run() is None):
            raise TakebackError("starting", printable(f"{starting.description} Try again when that is done."))
        if given is not None:
            if not self.services.has_history or printable(given) != given:
                raise TakebackError("unknown_run", printable(f"There is no run {given}. `takeback ls` lists them."))
            return given
        if run := self.newest_run():
            return run.spec.run_id
        reason = (
            f"No run has worked in {self.here}. Start one with `takeback run -- COMMAND` or `takeback checkpoint`, "
            "or name one with --run (`takeback ls` lists them)."
        )
        raise TakebackError("no_run", printable(reason))

    async def needs_worker(self, run_id: str) -> bool:
        """Whether a run may need this home's worker. A plugin's run on the user's own cluster has the user's."""
        if not self.services.is_external or newest_called(self.home, run_id):
            return True
        async with self.connect(worker=False) as operator:
            found = await operator.describe(run_id)
        return found is not None and found.workflow_type == names.RUN_WORKFLOW

    @asynccontextmanager
    async def open_run(self, given: str | None, anywhere: bool = False) -> AsyncIterator[tuple["LocalOperator", str]]:
        """Connect, and yield the operator with the id of the run that is meant.

        This folder's run is refused once it has moved to another machine, unless it may be `anywhere`.
        """
        run_id = self.screen.run_id = self.choose_run(given)
        async with self.connect(await self.needs_worker(run_id)) as operator:
            if given is None and (meant := self.newest_run()) and meant.is_superseded:
                reason = f"The id {run_id} of this workspace's newest run now belongs to a run in another folder."
                raise TakebackError("closed", reason)
            for run in islice(self.runs_here(), 10):
                if run.spec.run_id == run_id and run.unstarted.exists():
                    from takeback.control.runs.start import start_awaited

                    await start_awaited(operator, run)  # A conversation began while Temporal was away.
            if given is None and meant and not anywhere:
                await operator.check_unmoved(meant)
            if renewals := renewals_in(os.environ):
                await _renew(operator, run_id, renewals)
            yield operator, run_id

    @asynccontextmanager
    async def preview_run(self, operator: "LocalOperator", run_id: str) -> AsyncIterator["PreviewRun"]:
        from takeback.control.preview.factory import preview_run_of

        with preview_run_of(await operator.state(run_id), self.home) as preview_run:
            yield preview_run

    def root_cause(self, error: TakebackError) -> TakebackError:
        """Replace a service's failure by `disk_full` if that is its cause.

        A server or worker whose disk is full fails in ways that do not say so.
        """
        import shutil

        with suppress(OSError):
            if error.code in _SERVICE_FAILURES and shutil.disk_usage(self.home.path).free < _NEXT_TO_NOTHING:
                reason = f"The disk of {self.home.path} is full. Free some space, then try again. ({error.reason})"
                return TakebackError("disk_full", reason)
        return error

    def flag_for(self, run_id: str) -> str:
        """Return the --run flag that a suggested command needs in order to mean this run from here, if it needs one."""
        import shlex

        newest = None
        with suppress(TakebackError):
            newest = self.newest_run()
        return "" if newest and newest.spec.run_id == run_id else f" --run {shlex.quote(run_id)}"

    def absolute(self, paths: tuple[str, ...]) -> list[str]:
        """Make paths absolute.

        Links are resolved in all but the last name, since a link is itself a thing that can change.
        """
        full = (os.path.split(os.path.normpath(os.path.join(self.here, path))) for path in paths)
        return [os.path.join(os.path.realpath(folder), name) for folder, name in full]


def signed(reason: str | None, **fields: Any) -> dict[str, Any]:
    """Return the fields of a request, with who asks and why.

    They are redacted by the secrets of this folder, which `Operator` does not know. A preview, and a checkpoint that
    goes straight to the log, do not pass through `Operator` at all.
    """
    import getpass

    with suppress(KeyError, OSError):
        fields["by"] = clean(getpass.getuser())
    fields["reason"] = reason or None
    given = {name: value for name, value in fields.items() if value is not None and value != []}
    return redacted_request(given, secrets_here()) if has_free_text(given) else given


def secrets_here() -> list[str]:
    """Return the secrets in this command's variables, and in the secret files of the folder where it was typed."""
    from takeback.store.secrets.files import secrets_on_disk

    return longest_first([*secrets_in(os.environ), *secrets_on_disk(os.curdir)])


async def _renew(operator: "LocalOperator", run_id: str, renewals: Mapping[str, str]) -> None:
    """Hand the run new values for credentials that have expired. A closed run must keep none."""
    status = await operator.status(run_id)
    if status.get("inWorkflow"):
        reason = f"A workflow's steps are reverted by your own worker, so set {min(renewals)} there, and restart it."
        raise TakebackError("bad_argument", printable(reason))
    if not status["closed"]:
        Vault((await operator.stored_run(run_id)).folder, {}).adopt(renewals)
