"""What a run does while the machine that has it is away, and when that one is back or another has taken it."""

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Refusal, RunFailure
from takeback.contract.model.reports import MachineAnswered, MachineAway, Relocated
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules import transitions
from takeback.contract.rules.agent import relaunch
from takeback.contract.text import clean

_STEP = "machine"


def why_away(run: RunState) -> str:
    assert run.place
    return f"The machine that has this run, {run.place.name}, is away. {run.whereabouts.away or ''}".strip()


def refusal(run: RunState, parsed: ParsedRequest) -> Refusal | None:
    if not run.is_away or parsed.command == "close":
        return None
    return Refusal(code=names.MACHINE_AWAY, reason=f"{why_away(run)} Bring its worker back, or close the run.")


def went_away(run: RunState, report: MachineAway) -> None:
    run.whereabouts.away = report.why


def escalate(run: RunState, at: str) -> None:
    """Open a failure because the machine is away.

    No policy applies, since none could be carried out. A run that is taken over has its person already.
    """
    availability = run.whereabouts
    if availability.aside or not run.agent_live or run.state == "taken-over":
        return
    doubt = "The agent may still be working there. " if run.has_process else ""
    message = clean(f"{doubt}{why_away(run)}")
    failure = RunFailure(message=message, phase=relaunch.phase_of(run), cause="lost", step=_STEP)
    transitions.lose_machine(run, failure, at)


def arrived(run: RunState, report: MachineAnswered, at: str) -> None:
    """Take the run up where it stood, now that a machine answers.

    What has really happened meanwhile follows from the log.
    """
    availability, was_away = run.whereabouts, run.is_away
    transitions.regain_machine(run)
    availability.away = None
    if run.place and report.place.epoch > run.place.epoch:
        availability.moved_to = report.place
    if was_away:
        availability.unsettled = True
        run.progress(at, "system", "machine_back", {"machine": report.place.name})


def expected(run: RunState) -> Json:
    """What a machine that is back has to agree with. An order that is still out will see to that itself."""
    is_free = run.work is None and run.state != "taken-over" and run.agent != "held"
    return {"launch": run.launch if run.has_process and run.work is None else 0, "is_free": is_free}


def relocated(run: RunState, entry: Relocated, at: str) -> None:
    """Note that the run has moved to another machine. Its conversations are lost: an agent keeps those locally."""
    run.care.conversation = run.care.earlier = None
    run.care.note("The work has moved to another machine. What a call that was cut off had changed may be missing.")
    run.leftovers = []
    run.progress(at, "system", "relocation", {"machine": entry.machine, "from": entry.left, "rebuilt": entry.rebuilt})
    if entry.rebuilt:
        run.notice(
            f"The run has moved from {entry.left} to {entry.machine}, with the files of its last upload. "
            f"The workspace on {entry.left} stays as it was left, and no revert reaches it."
        )
