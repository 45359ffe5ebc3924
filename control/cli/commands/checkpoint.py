"""`takeback checkpoint`: mark a point in a run, or start an attached run."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.control.cli.options import change_options, command

if TYPE_CHECKING:
    from takeback.control.operations.session import Session
    from takeback.store.runs.stored_run import StoredRun


@command("checkpoint", "takeback checkpoint before-refactor", "takeback rollback --to before-refactor")
@click.argument("label", required=False)
@change_options
async def checkpoint(
    session: "Session", label: str | None, run_id: str | None, reason: str | None, no_wait: bool
) -> None:
    """Mark a point to roll back to.

    If no command is running, takeback protects the current folder from now on: edit by any means, and `takeback
    rollback` takes the edits back. If a running command calls it, the command's changes before and after it become
    separate actions.
    """
    from takeback.contract.text import LABEL_LIMIT, clean
    from takeback.control.operations.session import secrets_here, signed
    from takeback.store.secrets.run_secrets import secrets_in_store

    label = clean(label, LABEL_LIMIT, secrets_here()) if label else None
    if working := _running_run(session, run_id):
        from takeback.control.runs.track import append_to

        # Straight to the log: a command goes on while Temporal is away.
        signature = signed(reason)
        label = label and clean(label, LABEL_LIMIT, secrets_in_store(working))
        with session.screen.progress() as progress:
            notices = append_to(working, lambda workspace, log: workspace.checkpoint(log, label, **signature), progress)
        for notice in notices:
            session.screen.warn(notice)
        run_id = working.spec.run_id
        id = f"c{working.log.state().checkpoints}"
    elif run_id := run_id or await _open_attached_run(session):
        from takeback.control.operations.checkpoint import request_checkpoint, send_checkpoint

        if no_wait:
            async with session.open_run(run_id) as (operator, _):
                reply = await send_checkpoint(session, operator, run_id, signed(reason, label=label))
            session.screen.result({**reply, "runId": run_id})
            return session.screen.line("The checkpoint is accepted. `takeback log` shows it once it is set.")
        id = await request_checkpoint(session, run_id, signed(reason, label=label))
    else:
        run_id = (await _attach(session, label)).spec.run_id
        id = "start"
    session.screen.result(
        {"accepted": True, "code": "ok", "runId": run_id, "checkpoint": {"id": id, "label": label or id}}
    )
    session.screen.uses_stderr = session.enclosing_run is not None
    session.screen.line(
        "Checkpoint ", (label or id, "bold"), f" set in run {run_id}. `takeback rollback` returns to it."
    )


def _running_run(session: "Session", run_id: str | None) -> "StoredRun | None":
    """Return the run that is meant, if its command is running and its gate is open."""
    run = session.enclosing_run or session.newest_run()
    if run is None or run_id not in (None, run.spec.run_id):
        return None
    state = run.log.state()
    return run if state.phase == "running" and state.gate == "open" else None


async def _open_attached_run(session: "Session") -> str | None:
    """Return the id of this workspace's newest run, if it still records edits, waits, or is taken over."""
    run = session.newest_run()
    if run is None or (state := run.log.state()).gate == "closed":
        return None
    is_conversation = run.attached and state.hooked is not None
    if is_conversation and state.gate == "open":
        from takeback.effects.agent_calls.open_calls import HookState

        if not HookState.of(state).live:
            return None  # The conversation is over, and its run would count no edit.
        session.screen.warn("A conversation is open here, so only its agent's changes are recorded, not yours.")
    with suppress(TakebackError):
        async with session.open_run(None) as (operator, run_id):
            status = await operator.status(run_id)
        can_take_checkpoint = (
            run.attached or status["state"] == "taken-over" or status["agent"]["status"] in ("starting", "waiting")
        )
        if not status["closed"] and can_take_checkpoint:
            return run_id
        if status["needsPerson"]:
            session.screen.warn(f"Run {run_id} still needs a person. From now on, reach it with --run {run_id}.")
    return None


async def _attach(session: "Session", label: str | None) -> "StoredRun":
    from takeback.control.runs import attach, start
    from takeback.store.policy_files import load_policy

    load_policy(start.workspace_at(session.here), None)  # A bad one is refused before any service starts.
    notices: list[str] = []
    async with session.connect(apply_tracing=True) as operator:
        with session.screen.progress() as progress:
            run = await attach.attach(
                operator, session.home, session.here, label, afresh=True, progress=progress, warn=notices.append
            )
    session.screen.note(f"Protected: {start.protected_by(run)}.")
    for notice in notices:
        session.screen.warn(notice)
    return run
