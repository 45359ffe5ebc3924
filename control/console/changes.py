"""Diffs and previews, cut to what a page can hold. They read the store, so they run in a thread."""

from itertools import islice

from takeback.contract import names
from takeback.contract.models import Json
from takeback.control import diffs
from takeback.control.console.redactor import Redactor
from takeback.control.copies import copy_of
from takeback.control.replica import Replica
from takeback.control.run_copy import RunCopy
from takeback.effects.patch_redaction import Hide
from takeback.store.home import Home

MOST_FILES = 300
MOST_ACTIONS = 200
MOST_CHARACTERS = 400_000
_LONGEST_PATCH = 100_000
_NO_SUCH_NAME = "/\ufffe"


def diff(state: Json, home: Home, action: str | None, hides_secrets: bool) -> Json:
    with copy_of(state, home) as copy:
        actions = diffs.actions_of(copy, action, None)
        found = diffs.Diff(copy, actions)
        hide = _redactor(copy).text if hides_secrets else None
        files = [diffs.file_json(file) for file in islice(found.files(hide), MOST_FILES + 1)]
        effects, git = list(islice(found.effects(), MOST_ACTIONS + 1)), found.git()
    room, is_cut = MOST_CHARACTERS, len(files) > MOST_FILES or len(effects) > MOST_ACTIONS

    def fitted(text: str) -> str:
        nonlocal room, is_cut
        if len(text) > (most := min(room, _LONGEST_PATCH)):
            text, is_cut = text[: text.rfind("\n", 0, most) + 1], True
        room -= len(text)
        return text

    for file in files:
        file["patch"] = fitted(file["patch"])
    for effect in effects:
        text = "".join(f"{line}\n" for line in effect["lines"])
        effect["lines"] = fitted(_hidden_lines(text, hide) if hide else text).split("\n")[:-1]
    return {"files": files[:MOST_FILES], "git": git, "effects": effects[:MOST_ACTIONS], "truncated": is_cut}


def _redactor(copy: RunCopy) -> Redactor:
    return Redactor.of(copy.workspace.run if isinstance(copy, Replica) else None)


def _hidden_lines(text: str, hide: Hide) -> str:
    """An effect's lines are redacted together and without their signs, as the mail or the body that they show."""
    lines = text.split("\n")
    signs = [line[:1] if line.startswith(("+", "-")) and not line.startswith("-----B") else "" for line in lines]
    bare = "\n".join(line.removeprefix(sign) for line, sign in zip(lines, signs, strict=True))
    return "\n".join(sign + line for sign, line in zip(signs, hide(bare).split("\n"), strict=True))


def _viewers_fields(fields: Json, hide: Hide) -> Json:
    """A name that holds a secret selects nothing, so that a right guess has the same answer as a wrong one."""

    def name(value: object) -> object:
        return _NO_SUCH_NAME if isinstance(value, str) and hide(value) != value else value

    return {key: list(map(name, value)) if isinstance(value, list) else name(value) for key, value in fields.items()}


def preview(state: Json, home: Home, command: names.Command, fields: Json, hides_secrets: bool) -> Json:
    """What stays is never among what is cut."""
    with copy_of(state, home) as copy:
        version = copy.state.version
        if hides_secrets:
            fields = _viewers_fields(fields, _redactor(copy).text)
        found = copy.preview(command, fields)
    actions, room = found["actions"], MOST_FILES
    kept = [action for index, action in enumerate(actions) if index < MOST_ACTIONS or action["stuck"]]
    for action in kept:
        paths = action["paths"]
        action["paths"], action["morePaths"] = paths[:room], len(paths[room:])
        room -= len(action["paths"])
    return {
        **found,
        "actions": kept,
        "moreActions": len(actions) - len(kept) + found.get("more", 0),
        "version": version,
    }
