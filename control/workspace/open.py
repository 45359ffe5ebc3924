"""Opening the workspace of a failed or stopped run for a person. The run's workflow is only queried, never changed."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import clean, printable, some
from takeback.control.client.home_owner import check_owner
from takeback.control.movable_runs import check_here
from takeback.control.workspace.rebuild import WorkspaceOpener, gaps_of, registration, still_at_work
from takeback.store.runs import cleanup_lock
from takeback.store.runs.stored_run import StoredRun, newest_called, runs_around

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator


async def open_workspace(operator: "LocalOperator", run_id: str, by: str | None = None) -> Json:
    """Open a run's workspace, rebuilt if it is gone. Returns `{runId, path, rebuilt, notice}`."""
    check_owner(operator.services.home)
    run, status = await _allowed(operator, run_id)
    loop = asyncio.get_running_loop()

    def ask_temporal() -> None:
        nonlocal status
        again, status = asyncio.run_coroutine_threadsafe(_allowed(operator, run_id), loop).result()
        if again.key != run.key:
            raise reused_id(run_id)

    opener = WorkspaceOpener(run, by and clean(by), ask_temporal)
    # A thread of its own: requests that wait for their turn must not use up a pool that the first one needs.
    pool = ThreadPoolExecutor(1)
    opening = loop.run_in_executor(pool, opener.open)
    pool.shutdown(wait=False)
    try:
        result = await asyncio.shield(opening)
    except asyncio.CancelledError:
        opener.interrupted.set()
        with suppress(Exception):
            await opening  # It clears up after itself.
        raise
    notice = _notice(run, status, result.gaps)
    return {"runId": run_id, "path": run.spec.workspace, "rebuilt": result.rebuilt, "notice": notice}


def is_offered(status: Json) -> bool:
    return _refusal(status) is None


def opened(run: StoredRun, status: Json) -> Json | None:
    """Return `{path}` if the workspace has been opened, and the agent has stayed stopped since."""
    if status["closed"] or _is_at_work(status):
        return None
    with suppress(OSError, TakebackError):
        return {"path": run.spec.workspace} if registration(run) else None
    return None


def described(run: StoredRun, status: Json) -> Json | None:
    """Return what `opened` does, with the facts of its notice."""
    if found := opened(run, status):
        with suppress(OSError, TakebackError):
            return {**found, "countsEdits": _counts_edits(run), "caveats": _caveats(run, status, gaps_of(run))}
    return None


def reused_id(run_id: str) -> TakebackError:
    reason = f"The id {run_id} has been used again, and means a later run now. `takeback ls` shows where that one is."
    return TakebackError("workspace_ambiguous", printable(reason))


async def _allowed(operator: "LocalOperator", run_id: str) -> tuple[StoredRun, Json]:
    home = operator.services.home
    known = newest_called(home, run_id)
    # This needs no worker, so another owner's need not be up.
    found = await operator.describe(run_id)
    if found is None and known:
        if not await operator.revive(run_id):
            raise cleanup_lock.deleted(run_id)
        found = await operator.describe(run_id)
    kind = found.workflow_type if found else ""  # A keeper may have outlived it.
    queue = found.task_queue if found else ""
    is_stored_here = known and known.folder.exists()
    if kind == names.RUN_WORKFLOW and queue != home.task_queue and not is_stored_here:
        raise _not_owner(run_id)
    state, status = await asyncio.gather(operator.state(run_id), operator.status(run_id))
    if status.get("inWorkflow"):
        raise _no_workspace(run_id)
    try:
        check_here(state, home)
    except TakebackError as error:
        raise TakebackError("not_owner", error.reason) from None
    run = StoredRun(home, state["setup"]["key"])
    if run.folder.exists():
        if run.folder.stat().st_uid != os.geteuid():
            raise _not_owner(run_id)
    elif queue != home.task_queue:
        raise _not_owner(run_id)
    cleanup_lock.refuse_if_cleaning(run, run_id)
    if refusal := _refusal(status):
        raise refusal
    return run, status


def _refusal(status: Json) -> TakebackError | None:
    run_id = status["runId"]
    if status.get("inWorkflow") or not status.get("workspace"):
        return _no_workspace(run_id)
    if status["closed"]:
        return TakebackError(
            "closed", printable(f"Run {run_id} is closed. Its folder, if it has one, is yours as it is.")
        )
    if status["pending"] == "close":
        return cleanup_lock.in_progress(run_id)
    if _is_at_work(status):
        return still_at_work(run_id)
    if status["pending"]:
        return TakebackError("in_progress", f"The run is busy with {status['pending']}. Ask again when that is done.")
    return None


def _is_at_work(status: Json) -> bool:
    """Whether the agent is running, or will be.

    One that waits for a time starts again by itself. One that waits for a person does not.
    """
    if status["pending"] in ("retry", "resume", "hand-back"):
        return not status["attached"]
    if status["attached"] or status["agent"]["status"] in ("stopped", "finished", "held"):
        return False
    return not (status.get("wait") and status["wait"]["until"] is None)


def _no_workspace(run_id: str) -> TakebackError:
    return TakebackError("workspace_missing", printable(f"Run {run_id} is a workflow: it has no folder."))


def _not_owner(run_id: str) -> TakebackError:
    reason = f"Run {run_id} belongs to another user or home. Ask on the machine, and as the user, that started it."
    return TakebackError("not_owner", printable(reason))


def _notice(run: StoredRun, status: Json, gaps: list[str]) -> str:
    if not run.attached:
        first = "The agent remains stopped. What you change here is yours."
    elif _counts_edits(run):
        first = "The agent remains stopped. Edits here count as this run's, unless you `takeback takeover` first."
    else:
        first = "The agent remains stopped, unless you go on with it yourself. What you change here is yours."
    return " ".join([first, *_caveats(run, status, gaps)])


def _counts_edits(run: StoredRun) -> bool:
    log_state = run.log.state()
    return run.attached and log_state.hooked is None and log_state.gate == "open"


def _caveats(run: StoredRun, status: Json, gaps: list[str]) -> list[str]:
    said = []
    agent = status["agent"]
    if gaps:
        said += ["The folder was rebuilt from the store.", *gaps]
        if run.log.state().phase == "running":
            said.append("The held command is still in the folder that has gone: cancel it, and do not hand back.")
    if agent["leftovers"]:
        said.append(f"Left running by it: {some(agent['leftovers'])}.")
    newest = next(runs_around(run.home, run.spec.workspace), run)
    has_later_run = newest.key != run.key and newest.spec.workspace == run.spec.workspace
    if has_later_run and not gaps:
        said.append(printable(f"Run {newest.spec.run_id} has worked here since."))
    return said
