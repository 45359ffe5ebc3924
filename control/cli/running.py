"""`takeback run`."""

import os
import re
import signal
from typing import TYPE_CHECKING, Any

import click

from takeback.contract.errors import TakebackError
from takeback.control.cli.options import INTERRUPTED, command, not_empty

if TYPE_CHECKING:
    from takeback.contract.settings import Policy
    from takeback.control.cli.session import Session
    from takeback.control.local import LocalOperator
    from takeback.store.runs import StoredRun
    from takeback.supervision.front import Outcome

OWN_FAILURE = 125


def _run_id(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not (re.fullmatch(r"\S{1,200}", value) and value.isprintable()):
        raise click.BadParameter("an id has 1 to 200 characters, none of them a space or a control code.")
    return value


@command(
    "run",
    "takeback run -- ./migrate.sh --all",
    "takeback run --retry-safe --detach -- make release",
    failure=OWN_FAILURE,
    context_settings={"allow_interspersed_args": False},
)
@click.option("--id", "run_id", metavar="ID", callback=_run_id, help="The run's id, which is its Workflow ID.")
@click.option("--workspace", metavar="DIR", callback=not_empty, help="The folder to protect. By default, this one.")
@click.option("--policy", "policy_file", metavar="FILE", help="A policy, on top of your own and the workspace's.")
@click.option("--retry-safe", is_flag=True, help="Running the command again cannot repeat a side effect.")
@click.option("--detach", is_flag=True, help="Print the run's id and return. The command gets no input.")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
def run(
    session: "Session",
    run_id: str | None,
    workspace: str | None,
    policy_file: str | None,
    retry_safe: bool,
    detach: bool,
    words: tuple[str, ...],
) -> int:
    """Run a command, so that its changes can be taken back.

    The command gets your environment, folder and terminal, and its exit status is passed on (125 is a
    failure of takeback's own). Ctrl-C cancels it. Closing the terminal does not.
    """
    from takeback.control import starting
    from takeback.store.policy_files import load_policy
    from takeback.supervision.front import Front

    screen = session.screen
    screen.aside = not detach
    root = starting.workspace_at(workspace or session.here)
    policy = load_policy(root, policy_file)
    with starting.new_run(session.home, starting.command_spec(root, list(words), policy, run_id, retry_safe)) as stored:
        front = Front(stored, detach)
        try:
            with screen.progress() as progress:
                notices = starting.take_first_snapshot(stored, policy, progress)
            for notice in notices:
                screen.warn(notice)
            import asyncio

            asyncio.run(_start(session, stored, policy))
        except BaseException:
            front.abandon()
            raise
    if detach:
        front.go()
        screen.result({"runId": stored.spec.run_id, "workflowId": stored.spec.run_id, "notices": notices})
        screen.line(stored.spec.run_id)
        screen.note(f"Follow it with `takeback output --follow{session.flag_for(stored.spec.run_id)}`.")
        return 0
    with screen.progress() as progress:
        outcome = front.attend(progress)
    status = _report(session, stored, outcome, notices)
    if outcome.output_lost:
        reason = f"The command's output could not all be written: {outcome.output_lost}. `takeback output` has it."
        raise TakebackError("output_lost", reason)
    if status == INTERRUPTED and os.isatty(2) and os.getsid(0) != os.getpid():
        # A shell stops its loop or script only if the command really died of Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


async def _start(session: "Session", stored: "StoredRun", policy: "Policy") -> None:
    async with session.connect(apply_tracing=True) as operator:
        await operator.start(stored, policy.recovery)
    stored.enlist()


def _report(session: "Session", stored: "StoredRun", outcome: "Outcome", told: list[str]) -> int:
    import asyncio

    from takeback.control.cli.views import show_end_of_launch

    screen, run_id = session.screen, stored.spec.run_id
    if outcome.error:
        reason = (
            f"The command ended, but its changes are not recorded yet. {outcome.error.reason} Takeback keeps trying."
        )
        raise TakebackError(outcome.error.code, reason)

    async def final_status() -> dict[str, Any]:
        async with session.connect() as operator:
            return await wait_for_end(operator, run_id)

    try:
        status = asyncio.run(final_status())
    except TakebackError as error:
        if outcome.exit_code is None:
            raise
        screen.warn(f"The command's end is recorded, and run {run_id} will learn of it later. {error.reason}")
        return outcome.exit_code
    screen.result(status)
    if not _errors_go_into(stored.spec.workspace):
        for notice in status["notices"]:
            if notice not in told:
                screen.warn(notice)
        show_end_of_launch(screen, status, session.flag_for(run_id))
    if outcome.exit_code is not None:
        return outcome.exit_code
    return INTERRUPTED if outcome.interrupted else OWN_FAILURE


def _errors_go_into(workspace: str) -> bool:
    """Words added to a file there would count as a later edit, and make the action stuck."""
    return os.path.realpath("/dev/fd/2").startswith(workspace + "/")


async def wait_for_end(operator: "LocalOperator", run_id: str) -> dict[str, Any]:
    """Until the first launch has ended, and whatever the policy does about that is done."""
    from takeback.control.operator import polling

    async for _ in polling():
        status = await operator.status(run_id)
        agent = status["agent"]
        ended = agent["status"] in ("stopped", "finished") and not status["pending"]
        if ended or agent["launch"] > 1 or status["closed"]:
            break
    return status
