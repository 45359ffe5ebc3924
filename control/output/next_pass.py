"""Words for what a workflow's code does once it goes on, and for the signals that it goes without."""

from collections.abc import Callable
from datetime import UTC, datetime

from takeback.contract.json_type import Json
from takeback.contract.text import count, some

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def signal_in_words(signal: Json) -> str:
    at = f", from {_local(signal['at'])}" if signal["at"] else ""
    step = f": {signal['step']}" if signal["step"] else ""
    return f"{signal['id']}  {signal['kind']} {signal['name']}{at}{step}"


def signals_in_brief(signals: list[Json]) -> str:
    return some((f"{each['name']} ({each['id']})" for each in signals), 8)


def preview_lines(preview: Json) -> list[str]:
    """What would run again, wait, be delivered again or be dropped."""
    waits = preview["waits"]
    lines = ["Its code starts again from the top. Steps that still stand are not repeated."] * preview["startsAgain"]
    lines += _counted_as_done(preview)
    lines += _section("Runs again:", preview["runsAgain"], "steps", _step_in_words)
    lines += _section("Waits:", waits, "timers", _wait_in_words)
    lines += [f"Does not wait again for {count(waits['elapsed'], 'elapsed timer')}."] * bool(waits["elapsed"])
    lines += _section("Delivered again:", preview["deliveredAgain"], "signals", signal_in_words)
    if dropped := _section("Dropped:", preview["dropped"], "signals", signal_in_words):
        lines += [*dropped, "To have one delivered again, add --replay ID. For all, add --replay signals."]
    return lines


def lines_afterwards(preview: Json) -> list[str]:
    """What a request has made the code go without."""
    dropped = _section("Dropped:", preview["dropped"], "signals", signal_in_words)
    return [*_counted_as_done(preview), *dropped, *["Send again whatever is still wanted."] * bool(dropped)]


def _counted_as_done(preview: Json) -> list[str]:
    title = "Counts as done, though it was undone in part:"
    lines = _section(title, preview["countsAsDone"], "steps", _step_in_words)
    return [*lines, "It does not run again. The code goes on as though all of it stood."] if lines else []


def _section(title: str, listed: Json, key: str, words: Callable[[Json], str]) -> list[str]:
    more = listed["count"] - len(listed[key])
    lines = [*map(words, listed[key]), *[f"and {more:,} more"] * bool(more)]
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _step_in_words(step: Json) -> str:
    if step.get("retriesStopped"):
        return f"{step['id']}  {step['label']} (its retries go on)"
    after = f" (if the code gets there without {step['afterDropped']})" if "afterDropped" in step else ""
    return f"{step['id']}  {step['label']}{' (after a new approval)' * step.get('needsApproval', False)}{after}"


def _wait_in_words(timer: Json) -> str:
    name = f"{timer['summary']}, a timer" if timer["summary"] else "a timer"
    name += f" of {_duration(timer['seconds'])}"
    if timer["until"] is None:
        return f"{name}: for at most {_duration(timer['secondsLeft'])}"
    left = (datetime.fromisoformat(timer["until"]) - datetime.now(UTC)).total_seconds()
    return f"{name}: until {_local(timer['until'])}, in {_duration(max(0, left))}"


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("second", 1))
    return count(round(seconds / size), unit)


def _local(at: str) -> str:
    return datetime.fromisoformat(at).astimezone().strftime("%Y-%m-%d %H:%M:%S")
