"""Protect the files outside the workspace that an agent's editing tool names, just before it writes them."""

import os
from collections.abc import Sequence

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import printable, some
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.tracking import overlapping_runs
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction
from takeback.store.system.paths import is_within
from takeback.supervision.process.launch import hold_workspace

MOST_TRACKED = 200


def protect(workspace: Workspace, log: LogTransaction, paths: Sequence[str]) -> None:
    if not (outside := _unprotected(workspace, log, paths)):
        return
    try:
        if len(log.state.tracked) + len(outside) > MOST_TRACKED:
            raise TakebackError("too_many", f"The run tracks {MOST_TRACKED} paths already.")
        workspace.track(log, outside)
    except (OSError, TakebackError) as error:
        return name_as_stuck(workspace, log, outside, explain(error).reason)
    log.state.followed = [*(log.state.followed or ()), *outside]
    if not workspace.run.attached:
        hold_workspace(workspace.run, log)
        overlapping_runs.stop_counting_elsewhere(workspace, log.state)


def name_as_stuck(workspace: Workspace, log: LogTransaction, paths: Sequence[str], why: str) -> None:
    if outside := _unprotected(workspace, log, paths):
        from takeback.effects.files.unrecorded import UnrecordedFiles

        effect = UnrecordedFiles(what=printable(some(outside)), why=why)
        RunRecorder(workspace.run).add_done(log, effect, f"Outside the workspace: {effect.what}", "unknown")


def _unprotected(workspace: Workspace, log: LogTransaction, paths: Sequence[str]) -> list[str]:
    if log.state.watch == "processes" and not workspace.run.attached:
        return []  # The tracer stores them.
    roots = workspace.roots(log.state)
    return sorted(path for path in {*map(os.path.realpath, paths)} if not any(is_within(path, root) for root in roots))
