"""Starting an attached run, and finding the open run that a folder's work belongs to."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun, runs_around
from takeback.store.snapshots.capture import Progress, no_progress
from takeback.store.system.file_locks import locked

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator


def kind_of(run: StoredRun) -> str:
    """Return the `kind` for the setup of a run that is about to get its workflow."""
    if run.attached:
        return "attached" if run.log.state().hooked is None else "conversation"
    return "agent" if run.spec.job else "command"


def enclosing_run(home: Home) -> StoredRun | None:
    """Return the supervised run whose command or agent has started this process."""
    with suppress(TakebackError):
        run = StoredRun(home, os.environ.get(names.LAUNCH_VARIABLE, ""))
        if run.log.state().phase == "running":
            return run
    return None


def attached_run_at(home: Home, folder: str) -> StoredRun | None:
    """Return the open attached run of the nearest workspace at or above a folder. It may be taken over."""
    newest = next((run for run in runs_around(home, os.path.realpath(folder)) if run.attached), None)
    return newest if newest and newest.log.state().gate != "closed" else None


def open_run_at(home: Home, folder: str) -> StoredRun | None:
    """Return the run that a folder's work belongs to, without asking Temporal."""
    return enclosing_run(home) or attached_run_at(home, folder)


async def attach(
    operator: "LocalOperator",
    home: Home,
    folder: str,
    label: str | None = None,
    policy_file: str | None = None,
    *,
    afresh: bool = False,
    progress: Progress = no_progress,
    warn: Callable[[str], None] = lambda notice: None,
) -> StoredRun:
    """Start an attached run. If another process has just started one there, that is it, unless `afresh`."""
    import asyncio

    from takeback.control.runs import start
    from takeback.store.policy_files import load_policy
    from takeback.store.secrets.run_secrets import note_own_variables

    workspace = start.workspace_at(folder)
    policy = load_policy(workspace, policy_file)
    with ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, locked(home.store_folder("attached") / ".starting"))
        if not afresh and (started := attached_run_at(home, workspace)):
            note_own_variables(started)
            return started
        with start.new_run(home, start.attached_spec(workspace, policy)) as run:
            note_own_variables(run)
            notices = start.take_first_snapshot(run, policy, progress)
            await operator.start(run, policy.recovery, label)
        run.register()
    for notice in notices:
        warn(notice)
    return run
