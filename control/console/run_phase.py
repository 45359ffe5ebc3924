"""A run's phase, as a person would name it. The API and the page's catalogues call it `standing`."""

import json
from functools import cache
from pathlib import Path

from takeback.contract.json_type import Json

_CATALOGUES = Path(__file__).with_name("page") / "messages"
_NAMED_IN_A_LIST = ("standing.", "way.")


def phase_of(run: Json) -> str:
    """Return the key of a run's phase. `run` is a row of the list, or a status with that row's `way` and `failed`."""
    state = run["state"]
    agent = run["agent"]["status"]
    is_attached = run["way"] == "attached"
    if run["closed"]:
        return "closed"
    if state in ("undoing", "restoring"):
        return "reverting"
    if state == "taken-over":
        return "takenOver"
    if run.get("approvals") and state != "escalated":
        return "approval"
    if run["needsPerson"]:
        has_asked = agent == "waiting" and not is_attached and state != "escalated"
        return "answer" if has_asked else "decision"
    if state == "retrying":
        return "retrying"
    if run.get("notRedoneCount"):
        return "notRedone"
    if state == "restored":
        return "partlyRolledBack" if run.get("stuckSinceCheckpoint") else "rolledBack"
    if run["failed"]:
        return "failed"
    if state == "escalated":
        return "stopped"
    return "recording" if is_attached else agent or "starting"


def words_of(run: Json) -> list[str]:
    """Return what a row says of a run besides its names, in every language, for a search to find."""
    keys = [f"standing.{phase_of(run)}", f"way.{run['way']}", *(["standing.failed"] if run["failed"] else [])]
    return [words for key in keys for words in _translations().get(key, ())]


def vocabulary() -> list[str]:
    """Return all that `words_of` can give."""
    return [words for each in _translations().values() for words in each]


@cache
def _translations() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in _CATALOGUES.glob("*.json"):
        for key, words in json.loads(path.read_bytes()).items():
            if key.startswith(_NAMED_IN_A_LIST):
                found.setdefault(key, []).append(words)
    return found
