"""Writes states.md from the tables of transitions. Run it after changing either."""

from collections.abc import Iterable
from pathlib import Path

from takeback.contract.rules.state_machine import TRANSITIONS
from takeback.contract.rules.transitions import ANY_STATE, RUN_TRANSITIONS, RunTransition

PAGE = Path(__file__).with_name("states.md")
ANY = "any state"

Arrow = tuple[str, str, str]
"""From a state, to a state, and its label."""

INTRODUCTION = """\
<!-- Written by docs/state_diagram.py. Change that script or the tables that it reads, and run it again. -->

# States of a run

A run is always in one of eight states. `takeback status --json` gives it as `state`.
[Contract and signals](contract.md) has the requests, their events and their refusals.

| state | meaning |
| --- | --- |
| `acted` | No failure is open. The agent may be working or may have finished. |
| `escalated` | A failure is open. |
| `undoing` | An undo is under way. |
| `restoring` | A rollback is under way. |
| `restored` | A rollback has ended. A failure from before it stays open, so that it can be retried. |
| `retrying` | What failed is running again. |
| `taken-over` | The agent is held, and a person works by hand. |
| `handed-back` | The person has returned the run to the agent. |

A redo has no state of its own. Closing a run does not add one either: the status says `closed`.

## One failure and its recovery

This is the state machine in `contract/rules/state_machine.py`. An input that it does not allow changes nothing.
"""

ADDITIONS = """\
## What a run adds

A run can fail and recover many times, and a person can step in when nothing has failed. So it has more transitions,
which stand in `contract/rules/transitions.py`. One request may make several in a row: a rollback during a retry first
ends the retry as failed. Where an arrow forks, a redo or a cancel leads to `escalated` only if a failure is open.
"""


def page() -> str:
    arrows = [
        (source, target, name)
        for name, transition in TRANSITIONS.items()
        for source, targets in transition.leads.items()
        for target in targets
    ]
    parts = [INTRODUCTION, _diagram(arrows, "[*] --> acted"), _table((n, t.when) for n, t in TRANSITIONS.items())]
    parts.append(ADDITIONS)
    for title, transitions in RUN_TRANSITIONS.items():
        parts.append(f"### {title}\n")
        parts.append(_diagram([arrow for each in transitions for arrow in _arrows_of(each)]))
        parts.append(_table((each.name, each.when) for each in transitions))
    return "\n".join(parts)


def _arrows_of(transition: RunTransition) -> list[Arrow]:
    sources = (ANY,) if transition.sources == ANY_STATE else transition.sources
    return [(source, target, transition.name) for source in sources for target in transition.targets]


def _diagram(arrows: list[Arrow], *first: str) -> str:
    states = dict.fromkeys(state for source, target, _ in arrows for state in (source, target))
    lines = [f'state "{state}" as {_id(state)}' for state in states if _id(state) != state]
    lines += first
    lines += [f"{_id(source)} --> {_id(target)}: {label}" for source, target, label in arrows]
    return "```mermaid\nstateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines) + "```\n"


def _id(state: str) -> str:
    """Spell a state as a Mermaid id, which can have no hyphen or space."""
    return state.replace("-", "_").replace(" ", "_")


def _table(rows: Iterable[tuple[str, str]]) -> str:
    return "| transition | when |\n| --- | --- |\n" + "".join(f"| {name} | {when} |\n" for name, when in rows)


if __name__ == "__main__":
    PAGE.write_text(page())
