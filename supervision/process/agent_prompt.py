"""Write the prompt of a launch: the task as it was given, or else what the agent needs in order to take it up again."""

from collections.abc import Iterable
from typing import Any

_GO_ON = "Go on from where the work stands. Do not repeat anything that has already been done."
LOST_MESSAGE = "(takeback has lost this message. Do not guess at it, and change nothing. Ask for it again.)"


def prompt_for(plan: dict[str, Any], requests: list[str], changed: str, last_words: str) -> str:
    """Return the prompt for a launch's plan.

    `requests` are the task, and the messages sent so far. `changed` sums up what others did to the files.
    """
    message = plan["message"]
    cause = plan["cause"]
    notes = [*plan["notes"], *([f"The files have changed since the last turn: {changed}."] if changed else [])]
    has_history = plan["progress"] or last_words or message or requests[1:]
    if not plan["conversation"] and not has_history:
        return requests[0]
    if plan["conversation"]:
        parts = [f"The last turn was interrupted: {cause}." if cause and not message else "", *notes]
        if plan["unanswered"]:
            parts.append(f"The latest request, in case it was lost. Check how much of it is done:\n{requests[-1]}")
    else:
        parts = [
            f"You are taking over a task from an earlier conversation{f', which ended when {cause}' if cause else ''}.",
            f"The task:\n{requests[0]}",
            _listed("Later messages from the user, oldest first:", requests[1:]),
            _listed("Done so far, oldest first:", plan["progress"]),
            last_words and f"The last words in that conversation:\n{last_words}",
            *notes,
        ]
    told = "\n\n".join(filter(None, parts))
    if not told:
        return str(message or _GO_ON)
    return f"[From takeback, which supervises this run]\n{told}\n\n" + (
        f"[From the user]\n{message}" if message else _GO_ON
    )


def _listed(title: str, items: Iterable[str]) -> str:
    lines = "".join(f"\n- {item}" for item in items)
    return lines and title + lines
