"""`takeback checkpoint` and `takeback track`."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.contract.plain import Json
from takeback.control.cli.options import change_options, command, not_empty

if TYPE_CHECKING:
    from collections.abc import Callable

    from takeback.control.cli.session import Session
    from takeback.control.local import LocalOperator
    from takeback.effects.workspace import Workspace
    from takeback.store.recorder import Transaction
    from takeback.store.runs import StoredRun

_KEYWORDS = re.compile(r"\s*(host|hostaddr|dbname|user|service|port|password)\s*=")
_URL = re.compile(r"(?i)[a-z][a-z0-9+.-]*://")


@command("checkpoint", "takeback checkpoint before-refactor", "takeback rollback --to before-refactor")
@click.argument("label", required=False)
@change_options
async def checkpoint(
    session: "Session", label: str | None, run_id: str | None, reason: str | None, no_wait: bool
) -> None:
    """Mark a point to roll back to.

    Called by a running command, it splits the command's changes there. With no command running, it
    protects this folder from now on: edit by any means, then `takeback rollback`.
    """
    from takeback.contract.text import LABEL_LIMIT, clean
    from takeback.control.cli.session import secrets_here, signed
    from takeback.store.run_secrets import secrets_in_store

    label = clean(label, LABEL_LIMIT, secrets_here()) if label else None
    if working := _run_at_work(session, run_id):
        # Straight to the log: a command goes on while Temporal is away.
        signature = signed(reason)
        label = label and clean(label, LABEL_LIMIT, secrets_in_store(working))
        append_to(session, working, lambda workspace, log: workspace.checkpoint(log, label, **signature))
        run_id, id = working.spec.run_id, f"c{working.recorder.head().checkpoints}"
    elif run_id := run_id or await _open_attached_run(session):
        if no_wait:
            async with session.open_run(run_id) as (operator, _):
                reply = await _send_checkpoint(session, operator, run_id, signed(reason, label=label))
            session.screen.result({**reply, "runId": run_id})
            return session.screen.line("The checkpoint is accepted. `takeback log` shows it once it is set.")
        id = await request_checkpoint(session, run_id, signed(reason, label=label))
    else:
        run_id, id = (await _attach(session, label)).spec.run_id, "start"
    session.screen.result(
        {"accepted": True, "code": "ok", "runId": run_id, "checkpoint": {"id": id, "label": label or id}}
    )
    session.screen.aside = session.enclosing_run is not None
    session.screen.line(
        "Checkpoint ", (label or id, "bold"), f" set in run {run_id}. `takeback rollback` returns to it."
    )


@command("track", "takeback track ~/.config/mytool ../shared-data", "takeback track postgresql://localhost/shop_dev")
@click.argument("paths", nargs=-1, required=True, metavar="PATH_OR_DATABASE_URL...", callback=not_empty)
@change_options
async def track(
    session: "Session", paths: tuple[str, ...], run_id: str | None, reason: str | None, no_wait: bool
) -> None:
    """Protect paths outside the workspace, or a database, too.

    They are protected as they are now, and a path need not exist yet. A database (postgresql://… or
    sqlite:///…) is protected against any client. With no command running, they also count for the
    commands that you run here next.
    """
    from takeback.contract.text import printable

    protect = protecting(session, paths)

    def add(run: "StoredRun") -> None:
        append_to(session, run, protect)

    if run := _run_at_work(session, run_id):
        add(run)
    else:
        run_id = (
            run_id or await _open_attached_run(session, or_failed=True) or (await _attach(session, None)).spec.run_id
        )
        async with session.open_run(run_id) as (operator, _):
            run = await operator.stored_run(run_id)
            add(run)
            await operator.announce_log(run_id)
    tracked = tracked_by(run)
    session.screen.result({"accepted": True, "code": "ok", "runId": run.spec.run_id, "tracked": tracked})
    session.screen.aside = session.enclosing_run is not None
    session.screen.line(f"Run {run.spec.run_id} protects ", printable(", ".join([run.spec.workspace, *tracked])), ".")


async def request_checkpoint(session: "Session", run_id: str, fields: dict[str, object]) -> str:
    """Returns its id."""
    async with session.open_run(run_id) as (operator, _):
        reply = await _send_checkpoint(session, operator, run_id, fields)
        outcome = (await operator.outcome(run_id, reply["eventId"]))["payload"]
    if "problem" in outcome:
        raise TakebackError("checkpoint_failed", f"The checkpoint could not be set. {outcome['problem']}")
    return str(outcome["checkpointId"])


async def _send_checkpoint(session: "Session", operator: "LocalOperator", run_id: str, fields: Json) -> Json:
    from takeback.store.run_secrets import note_own_variables
    from takeback.store.runs import newest_called

    if (run := newest_called(session.home, run_id)) and run.folder.exists():
        note_own_variables(run)
    return await operator.request(run_id, "checkpoint", fields)


def tracked_by(run: "StoredRun") -> list[str]:
    head = run.recorder.head()
    return [*head.tracked, *(database["name"] for database in head.databases or ())]


def protecting(session: "Session", paths: tuple[str, ...]) -> "Callable[[Workspace, Transaction], None]":
    import os

    if any(_KEYWORDS.match(each) and not os.path.lexists(each) for each in paths):
        raise TakebackError("unsupported", "Give a database as a URL, such as postgresql://USER@HOST/NAME.")
    urls = [each for each in paths if _URL.match(each)]
    if urls:
        from takeback.effects.databases import engine_of

        urls = [engine_of(url).absolute(url) for url in urls]
    given = session.absolute(tuple(each for each in paths if not _URL.match(each)))
    # A link is protected, and so is what it leads to.
    wanted = sorted({place for path in given for place in (path, os.path.realpath(path))})

    def protect(workspace: "Workspace", log: "Transaction") -> None:
        workspace.track(log, wanted)
        for url in urls:
            workspace.track_database(log, url)

    return protect


def _run_at_work(session: "Session", run_id: str | None) -> "StoredRun | None":
    run = session.enclosing_run or session.newest_run()
    if run is None or run_id not in (None, run.spec.run_id):
        return None
    head = run.recorder.head()
    return run if head.phase == "running" and head.gate == "open" else None


def append_to(session: "Session", run: "StoredRun", write: "Callable[[Workspace, Transaction], None]") -> None:
    from takeback.effects import lending
    from takeback.effects.workspace import Workspace
    from takeback.store.run_secrets import note_own_variables
    from takeback.supervision.launch import hold_workspace

    note_own_variables(run)
    with session.screen.progress() as progress, run.recorder.transaction() as log:
        if log.head.gate == "closed":
            raise TakebackError("closed", f"Run {run.spec.run_id} records nothing more.")
        workspace, tracked = Workspace(run, progress), log.head.tracked
        write(workspace, log)
        if not run.attached and log.head.snapshot and log.head.tracked != tracked:
            hold_workspace(run, log)
            lending.borrow(workspace, log.head)
        notices = [entry["text"] for entry in log.entries if entry["type"] == "noticed"]
    for notice in notices:
        session.screen.warn(notice)


async def _open_attached_run(session: "Session", or_failed: bool = False) -> str | None:
    """This workspace's newest run, if it goes on counting edits, waits, is in a person's hands, or may be retried."""
    run = session.newest_run()
    if run is None or (head := run.recorder.head()).gate == "closed":
        return None
    if run.attached and head.hooked is not None and head.gate == "open":
        from takeback.effects.open_calls import Hooked

        if not Hooked.of(head).live:
            return None  # The conversation is over, and its run would count no edit.
        session.screen.warn("A conversation is open here, so only its agent's changes are recorded, not yours.")
    with suppress(TakebackError):
        async with session.open_run(None) as (operator, run_id):
            status = await operator.status(run_id)
        goes_on = (
            run.attached or status["state"] == "taken-over" or status["agent"]["status"] in ("starting", "waiting")
        )
        if not status["closed"] and (goes_on or (or_failed and "retry" in status["can"])):
            return run_id
        if status["needsPerson"]:
            session.screen.warn(f"Run {run_id} still needs a person. From now on, reach it with --run {run_id}.")
    return None


async def _attach(session: "Session", label: str | None) -> "StoredRun":
    from takeback.control import attaching, starting
    from takeback.store.policy_files import load_policy

    load_policy(starting.workspace_at(session.here), None)  # A bad one is refused before any service starts.
    notices: list[str] = []
    async with session.connect(apply_tracing=True) as operator:
        with session.screen.progress() as progress:
            run = await attaching.attach(
                operator, session.home, session.here, label, afresh=True, progress=progress, warn=notices.append
            )
    for notice in notices:
        session.screen.warn(notice)
    return run
