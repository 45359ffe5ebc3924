"""Rewording problems and notes for the page. They are written, and stored, for the command line.

Only takeback's own phrases are matched. A command that one quotes, such as `git push --force`, stays as it is, and so
does a file called `a3`.
"""

import re
from collections.abc import Mapping

from takeback.contract.json_type import Json

_ID = r"a\d+(?:\.\d+)?"
_ADVICE = (
    (r"(?<=[.;] )--force(?= [a-z]+s\b)", "Forcing it"),
    (r"(?<=, )--force(?= [a-z]+s\b)", "forcing it"),
    (r"\b(this|it|again) with --force\b", r"\1 by force"),
    (r"\bonly a second --force\b", "only forcing it again"),
    (r"\bneed --force\b", "need force"),
    (r" `takeback status` says why\.", ""),
    (r" Undo theirs with --run\.", " Undo theirs on their own pages."),
    (rf"\bUndo {_ID} to take both", "Undo it on the timeline to take both"),
    (rf" `undo --action {_ID}` takes it\.", " Undo it on the timeline."),
    (rf" `undo --action {_ID} --force` takes it\.", " Undo it on the timeline, by force."),
    (r"`takeback workspace --run [^`]*` rebuild it", "“Open workspace” rebuild it"),
    (r" `takeback ls` lists them\.", " The list of runs has them."),
)
_WHERE_IDS_STAND = re.compile(
    rf"^It undid {_ID},|^{_ID}, of the same call|^{_ID}: (?=[A-Z])|(?<=meanwhile stays: ){_ID}(?:, {_ID})*"
)
_BEFORE_LABELS = re.compile(rf"(?:(?<=the workspace stays: )|(?<=, )){_ID} ")
_PROSE = frozenset({"problem", "stuck", "overrides", "notes", "notices", "details", "why"})


def for_the_page(text: str, labels: Mapping[str, str]) -> str:
    """Replace a text's flags and action ids by the page's words. `labels` are those of the run's actions, by id."""

    def label(id: re.Match[str]) -> str:
        return f"“{labels[id[0]]}”" if id[0] in labels else "an earlier action"

    for advice, instead in _ADVICE:
        text = re.sub(advice, instead, text)
    if text.startswith("With no undo command"):
        text = _BEFORE_LABELS.sub("", text)
    return _WHERE_IDS_STAND.sub(lambda phrase: re.sub(rf"\b{_ID}", label, phrase[0]), text)


def reworded(reply: Json, actions: list[Json]) -> Json:
    """Apply `for_the_page` to all of takeback's own prose in a reply. Each of `actions` has an id and a label."""
    labels = {action["id"]: action["label"] for action in actions}

    def visit(value: object, name: str) -> object:
        if isinstance(value, dict):
            return {key: visit(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, name) for item in value]
        return for_the_page(value, labels) if isinstance(value, str) and name in _PROSE else value

    return {key: visit(value, key) for key, value in reply.items()}
