"""Plain words for a run's state. `--json` and queries have the contract's names."""

from takeback.contract.json_type import Json

_BY_STATE = {
    "undoing": ("undoing", "yellow"),
    "restoring": ("rolling back", "yellow"),
    "retrying": ("retrying", "yellow"),
    "taken-over": ("taken-over", "bold yellow"),
    "escalated": ("failed", "bold red"),
    "restored": ("rolled back", "green"),
}
_NOT_REDONE = ("redo incomplete", "bold yellow")


def of_status(status: Json) -> tuple[str, str]:
    """Return the words for a status, and their style."""
    if status["state"] == "restored" and status["stuckSinceCheckpoint"]:
        return "rolled back in part", "bold red"
    if status["state"] == "escalated" and (status["failure"] or {}).get("cancelled"):
        return "cancelled", "bold yellow"
    if status.get("notRedoneCount") and _hides_failed_redo(status["state"]):
        return _NOT_REDONE
    ended_without_trouble = status["closed"] and status["attached"] and status["state"] not in _BY_STATE
    if ended_without_trouble:
        return "finished", "green"
    return _words(status["state"], status["agent"]["status"], status["attached"])


def of_listed(run: Json) -> tuple[str, str]:
    """Return the words for a row of the list, and their style.

    A row knows only that a person is needed, and not for what.
    """
    if run["closed"]:
        return "closed", "dim"
    words, style = _words(run["state"], run["agent"]["status"], run["way"] == "attached")
    if run.get("notRedoneCount") and _hides_failed_redo(run["state"]):
        words, style = _NOT_REDONE
    if not run["needsPerson"]:
        return ("failed", "red") if run["state"] == "handed-back" and run.get("failed") else (words, style)
    return "needs a person after a rollback" if run["state"] == "restored" else f"{words}, needs a person", "bold red"


def _hides_failed_redo(state: str | None) -> bool:
    """Whether a state's own words would say that all is well."""
    return state == "restored" or state not in _BY_STATE


def _words(state: str | None, agent: str | None, is_attached: bool) -> tuple[str, str]:
    return _BY_STATE.get(state or "", ("protected" if is_attached else agent or "starting", "green"))
