"""`takeback run`: start a command or an agent as a run, and stay with it until it ends."""

import os
import re
import signal
from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.cli.options import command, not_empty, text_of
from takeback.control.operations.exit_status import FAILED, INTERRUPTED

if TYPE_CHECKING:
    from takeback.contract.policy.settings import Policy, WatchMode
    from takeback.control.client.local import LocalOperator
    from takeback.control.operations.session import Session
    from takeback.control.output.stored_output import OutputPrinter
    from takeback.store.runs.stored_run import RunSpec, StoredRun
    from takeback.supervision.process.foreground import Foreground, ForegroundResult

OWN_FAILURE = 125
_WORDS = "-- COMMAND... | --agent NAME PROMPT [-- AGENT_ARGS...]"


def _run_id(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not (re.fullmatch(r"\S{1,200}", value) and value.isprintable()):
        raise click.BadParameter("an id has 1 to 200 characters, none of them a space or a control code.")
    return value


@command(
    "run",
    "takeback run -- ./migrate.sh --all",
    "takeback run --retry-safe --detach -- make release",
    'takeback run --agent claude "Make the tests pass"',
    'takeback run --agent codex --model gpt-5.5 "Update the docs" -- --sandbox read-only',
    failure=OWN_FAILURE,
    context_settings={"allow_interspersed_args": False},
)
@click.option("--id", "run_id", metavar="ID", callback=_run_id, help="The run's id, which is also its Workflow ID.")
@click.option(
    "--workspace", metavar="DIR", callback=not_empty, help="The folder to protect. By default, the current one."
)
@click.option("--policy", "policy_file", metavar="FILE", help="A policy file to apply over yours and the workspace's.")
@click.option(
    "--watch",
    type=click.Choice(["processes", "folder"]),
    help="Watch what the command's processes change, anywhere, or compare the workspace before and after.",
)
@click.option("--retry-safe", is_flag=True, help="Declare that the command is safe to run twice.")
@click.option(
    "--movable", is_flag=True, help="Let another machine continue the run if this one is lost. Needs a shared store."
)
@click.option("--detach", is_flag=True, help="Print the run's id and return at once. The command gets no input.")
@click.option(
    "--agent",
    metavar="NAME",
    callback=not_empty,
    help="The agent to run: claude, codex, gemini, opencode, or one that your policy describes.",
)
@click.option("--model", metavar="MODEL", callback=not_empty, help="The model that the agent is to use.")
@click.argument("words", nargs=-1, required=True, metavar=_WORDS, type=click.UNPROCESSED)
def run(
    session: "Session",
    run_id: str | None,
    workspace: str | None,
    policy_file: str | None,
    watch: "WatchMode | None",
    retry_safe: bool,
    movable: bool,
    detach: bool,
    agent: str | None,
    model: str | None,
    words: tuple[str, ...],
) -> int:
    """Run a command or an agent, so that its changes can be taken back.

    A command gets your environment, folder and terminal. Takeback exits with the command's status, or with 125 if
    takeback itself fails. Ctrl-C cancels the command. Closing the terminal does not.

    With --agent, takeback keeps the agent going through usage limits, crashes and hangs, and you can undo each of
    its tool calls separately. Give - as PROMPT to read the prompt from standard input.
    """
    from dataclasses import replace

    from takeback.control import movable_runs
    from takeback.control.runs import agent_choices, start
    from takeback.store.policy_files import load_policy
    from takeback.store.runs.stored_run import AgentJob

    if agent and words[1:2] not in ((), ("--",)):
        raise click.UsageError("Give one PROMPT, in quotes, after takeback's flags. The agent's own follow after --.")
    if model and not agent:
        raise click.UsageError("--model needs --agent.")
    screen = session.screen
    screen.uses_stderr = not detach
    root = start.workspace_at(workspace or session.here)
    policy = load_policy(root, policy_file)
    if watch:
        policy = replace(policy, workspace=replace(policy.workspace, watch=watch))
    if agent:
        job = AgentJob(agent, text_of(words[0], "prompt"), list(words[2:]), agent_choices.agents_for(policy, agent))
        spec, agent_targets = (
            start.agent_spec(root, job, policy, run_id, retry_safe),
            agent_choices.targets_of(job.agents, model),
        )
    else:
        spec = start.command_spec(root, list(words), policy, run_id, retry_safe)
        agent_targets = []
    wants_movable = movable or policy.store.movable or "movable" in policy.store.unusable
    if wants_movable:
        movable = movable_runs.should_be_movable(policy, movable, session.services.target.embedded)
    stored, foreground, notes = _set_up(
        session, spec, policy, agent_choices.supervised(policy, agent_targets), detach, movable
    )
    if detach:
        foreground.go()
        screen.result({"runId": spec.run_id, "workflowId": spec.run_id, **notes})
        screen.line(spec.run_id)
        screen.note(f"Follow it with `takeback output --follow{session.flag_for(spec.run_id)}`.")
        return 0
    status = (_wait_for_agent if agent else _wait_for_command)(session, stored, foreground, notes)
    if status == INTERRUPTED and _is_under_a_shell():
        # A shell stops its loop or script only if the command really died of Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


def _is_under_a_shell() -> bool:
    return os.isatty(2) and os.getsid(0) != os.getpid()


def _set_up(
    session: "Session", spec: "RunSpec", policy: "Policy", supervised: Json, detach: bool, movable: bool
) -> tuple["StoredRun", "Foreground", Json]:
    """Create the run, take its first snapshot and start its workflow, but do not launch its command yet.

    Also returns what the user has been told.
    """
    from takeback.contract.secrets.names import secrets_in
    from takeback.contract.text import printable
    from takeback.control import movable_runs
    from takeback.control.operations.session import signed
    from takeback.control.runs import agent_choices, start
    from takeback.supervision.process.foreground import Foreground
    from takeback.supervision.process.quoted_prompts import quote_in

    async def start_workflow() -> None:
        async with session.connect(apply_tracing=True) as operator:
            # A mistyped key or prefix makes a team of one, which would show only when the machine is lost.
            if movable and not await operator.has_other_workers(movable_runs.placed(stored)["pool"]):
                screen.warn(movable_runs.NO_OTHER_WORKER)
            await operator.start(stored, policy.recovery, supervised=supervised)
        stored.register()

    screen = session.screen
    notes = {}
    with (
        start.new_run(session.home, spec) as stored,
        movable_runs.shared(stored, policy) if movable else nullcontext(),
    ):
        if spec.job:
            quote_in(stored.output, signed(None).get("by"), spec.job.task, secrets_in(spec.environment))
            notes["permissions"] = start.plan_first_launch(stored, supervised["targets"][0])
            screen.note(("takeback: ", "bold"), f"Permissions: {notes['permissions']}")
            for gap in agent_choices.unusable_fallbacks(spec.job, policy, spec.environment):
                screen.warn(gap)
        foreground = Foreground(stored, detach or spec.job is not None)
        try:
            with screen.progress() as progress:
                notices = start.take_first_snapshot(stored, policy, progress, meanwhile=_load_client)
            # Where a program reads stderr, a line that only names the workspace would be noise.
            if (protected := start.protected_by(stored)) != printable(spec.workspace) or os.isatty(2):
                screen.note(("takeback: ", "bold"), f"Protected: {protected}.")
            for notice in notices:
                screen.warn(notice)
            if movable:
                for obstacle in movable_runs.obstacles_to_moving(stored):
                    screen.warn(obstacle)
                movable_runs.upload_start(stored)
            import asyncio

            asyncio.run(start_workflow())
        except BaseException:
            foreground.abandon()
            raise
    return stored, foreground, {"notices": notices, **notes}


def _load_client() -> None:
    """Import what starts the workflow, which takes as long as scanning a large tree."""
    import takeback.control.client.local  # noqa: F401


def _wait_for_command(session: "Session", stored: "StoredRun", foreground: "Foreground", notes: Json) -> int:
    with session.screen.progress() as progress:
        outcome = foreground.attend(progress)
    status = _finish(session, stored, outcome, notes)
    if outcome.output_lost:
        reason = f"The command's output could not all be written: {outcome.output_lost}. `takeback output` has it."
        raise TakebackError("output_lost", reason)
    return status


def _wait_for_agent(session: "Session", stored: "StoredRun", foreground: "Foreground", notes: Json) -> int:
    from takeback.control.output.stored_output import OutputPrinter

    after_the_task = OutputPrinter(stored.output, session.screen, from_end=True)
    return _follow(session, stored, after_the_task, notes, foreground)


def _follow(
    session: "Session",
    stored: "StoredRun",
    printer: "OutputPrinter",
    notes: Json,
    foreground: "Foreground | None" = None,
) -> int:
    import asyncio

    from takeback.control.operations.follow import RunFollower
    from takeback.control.operations.status_announcer import StatusAnnouncer

    announcer = StatusAnnouncer(session, stored.spec.run_id, notes.get("permissions"))
    follower = RunFollower(session, stored, printer, announcer)
    status = asyncio.run(follower.follow(foreground))
    _show_end(session, stored, status, notes["notices"])
    if status["agent"]["status"] == "finished":
        return 0
    return INTERRUPTED if follower.interrupted else status["agent"]["exitCode"] or FAILED


def _finish(session: "Session", stored: "StoredRun", outcome: "ForegroundResult", notes: Json) -> int:
    import asyncio

    from takeback.control.output.stored_output import OutputPrinter
    from takeback.store.deleted_home_check import check_run_is_stored

    screen = session.screen
    run_id = stored.spec.run_id
    check_run_is_stored(stored)
    if outcome.error:
        reason = (
            f"The command ended, but its changes are not recorded yet. {outcome.error.reason} Takeback keeps trying."
        )
        raise TakebackError(outcome.error.code, reason)

    later_output = OutputPrinter(stored.output, screen, from_end=True)

    async def final_status() -> Json:
        async with session.connect() as operator:
            return await wait_for_end(operator, run_id)

    try:
        status = asyncio.run(final_status())
    except TakebackError as error:
        if outcome.exit_code is None:
            raise
        screen.warn(f"The command's end is recorded, and run {run_id} will learn of it later. {error.reason}")
        return outcome.exit_code
    if status["restarts"]:
        return _follow(session, stored, later_output, notes)
    _show_end(session, stored, status, notes["notices"])
    if outcome.exit_code is not None:
        return outcome.exit_code
    return INTERRUPTED if outcome.interrupted else OWN_FAILURE


def _show_end(session: "Session", stored: "StoredRun", status: Json, notes: list[str]) -> None:
    from takeback.control.operations.seen_events import SeenEvents
    from takeback.control.output.run import show_end_of_launch

    SeenEvents(session.home).note(status)
    session.screen.result(status)
    if not _errors_go_into(stored.spec.workspace):
        for notice in status["notices"]:
            if notice not in notes:
                session.screen.warn(notice)
        show_end_of_launch(session.screen, status, session.flag_for(stored.spec.run_id))


def _errors_go_into(workspace: str) -> bool:
    """Whether standard error is a file in the workspace.

    Text added to it would count as a later edit, and make the action stuck.
    """
    return os.path.realpath("/dev/fd/2").startswith(workspace + "/")


async def wait_for_end(operator: "LocalOperator", run_id: str) -> Json:
    """Wait until the first launch has ended, and the policy's response to that is complete."""
    from takeback.control.client.operator import polling

    async for _ in polling():
        status = await operator.status(run_id)
        agent = status["agent"]
        ended = agent["status"] in ("stopped", "finished") and not status["pending"]
        has_relaunched = agent["launch"] > 1 or status["restarts"]
        if ended or has_relaunched or status["closed"]:
            break
    return status
