"""Diffs, previews and results, cut to what a page can hold. They read the store, so they run in a thread."""

from contextlib import suppress
from itertools import islice

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest
from takeback.contract.rules.revert import unmatched_selectors
from takeback.control.client.revert_results import result_in
from takeback.control.console import wording
from takeback.control.console.redactor import RunRedactor
from takeback.control.console.responses import RefusalAbout
from takeback.control.preview import diffs
from takeback.control.preview.base import PreviewRun
from takeback.control.preview.factory import preview_run_of
from takeback.control.preview.store_run import StorePreviewRun
from takeback.effects.files.patch_redaction import Hide
from takeback.store.home import Home

MOST_FILES = 300
MOST_ACTIONS = 200
MOST_CHARACTERS = 400_000
_LONGEST_PATCH = 100_000
_NO_SUCH_NAME = "/\ufffe"


def diff(state: Json, home: Home, action: str | None, hides_secrets: bool) -> Json:
    with preview_run_of(state, home, hides_secrets) as preview_run:
        actions = diffs.actions_of(preview_run, action, None)
        found = diffs.RunDiff(preview_run, actions)
        hide = _redactor(preview_run).text if hides_secrets else None
        files = [diffs.file_json(file) for file in islice(found.files(hide), MOST_FILES + 1)]
        effects = list(islice(found.effects(), MOST_ACTIONS + 1))
        git = [hide(line) if hide else line for line in found.git(hides_secrets)]  # They hold commits' subjects.
    budget = MOST_CHARACTERS
    is_cut = len(files) > MOST_FILES or len(effects) > MOST_ACTIONS

    def fitted(text: str) -> str:
        nonlocal budget, is_cut
        if len(text) > (most := min(budget, _LONGEST_PATCH)):
            text = text[: text.rfind("\n", 0, most) + 1]
            is_cut = True
        budget -= len(text)
        return text

    for file in files:
        file["patch"] = fitted(file["patch"])
    for effect in effects:
        text = "".join(f"{line}\n" for line in effect["lines"])
        effect["lines"] = fitted(_hidden_lines(text, hide) if hide else text).split("\n")[:-1]
    return {"files": files[:MOST_FILES], "git": git, "effects": effects[:MOST_ACTIONS], "truncated": is_cut}


def _redactor(preview_run: PreviewRun) -> RunRedactor:
    return RunRedactor.of(preview_run.workspace.run if isinstance(preview_run, StorePreviewRun) else None)


def _hidden_lines(text: str, hide: Hide) -> str:
    """Redact an effect's diff.

    Its lines are read together and without their signs, as the mail or the body that they show.
    """
    lines = text.split("\n")
    signs = [line[:1] if line.startswith(("+", "-")) and not line.startswith("-----B") else "" for line in lines]
    bare = "\n".join(line.removeprefix(sign) for line, sign in zip(lines, signs, strict=True))
    return "\n".join(sign + line for sign, line in zip(signs, hide(bare).split("\n"), strict=True))


def _viewers_fields(fields: Json, hide: Hide) -> Json:
    """Replace each selector that holds a secret by one that matches nothing, so that a right guess has the same answer
    as a wrong one.
    """

    def name(value: object) -> object:
        return _NO_SUCH_NAME if isinstance(value, str) and hide(value) != value else value

    return {key: list(map(name, value)) if isinstance(value, list) else name(value) for key, value in fields.items()}


def preview(
    state: Json, home: Home, command: names.Command, fields: Json, hides_secrets: bool, forceable_steps: list[str]
) -> Json:
    """Return what a revert would do.

    What stays is never among what is cut. With `force`, it marks what only force does.

    The preview of a workflow's run cannot foresee that a step is stuck again, so the run itself names
    `forceable_steps`.
    """
    with preview_run_of(state, home, hides_secrets) as preview_run:
        version = preview_run.state.version
        problems = {a.id: a.problem for a in preview_run.state.journal.actions if a.id in forceable_steps}
        if hides_secrets:
            fields = _viewers_fields(fields, _redactor(preview_run).text)
        found = _preview_on(preview_run, command, fields, names_paths=not hides_secrets)
    steps = [action for action in found["actions"] if action["id"] in problems]
    if fields.get("force"):
        _mark_forced(found, _other_preview(state, home, command, {**fields, "force": False}, hides_secrets))
        for step in steps:
            step["overrides"] = [problems[step["id"]]]
    elif steps:
        found["canForce"] = True
    elif any(action["stuck"] or action.get("rebuilt") for action in found["actions"]):
        forced = _other_preview(state, home, command, {**fields, "force": True}, hides_secrets)
        found["canForce"] = bool(forced) and _mark_forced(forced, found)
    actions = found["actions"]
    kept = [
        action
        for index, action in enumerate(actions)
        if index < MOST_ACTIONS or action["stuck"] or action.get("overrides")
    ]
    _cut_paths(kept)
    return {
        "canForce": False,
        **wording.reworded({**found, "actions": kept, **_cut_kept(found)}, state["journal"]["actions"]),
        "moreActions": len(actions) - len(kept) + found.get("more", 0),
        "version": version,
    }


def result(state: Json, home: Home, confirmation: Json, hides_secrets: bool) -> Json:
    whole = result_in(state, home, confirmation, hides_secrets)
    found = {**whole.public(), "movedCount": len(whole.actions) + whole.moved_count - len(whole.moved_ids)}
    found |= {name: found[name][:MOST_ACTIONS] for name in ("actions", "stays")}
    _cut_paths(found["actions"])
    _cut_paths([found])
    found |= _cut_kept(found)
    return wording.reworded(found, state["journal"]["actions"])


def _cut_kept(found: Json) -> Json:
    return {"kept": found["kept"][:MOST_FILES], "keptCount": len(found["kept"])}


def _cut_paths(holders: list[Json]) -> None:
    budget = MOST_FILES
    for holder in holders:
        paths = sorted(holder["paths"], key=lambda each: (not each.get("forced"), not each.get("outside")))
        holder["paths"] = paths[:budget]
        holder["morePaths"] = len(paths[budget:])
        budget -= len(holder["paths"])


def _preview_on(preview_run: PreviewRun, command: names.Command, fields: Json, names_paths: bool) -> Json:
    try:
        return preview_run.preview(command, fields)
    except TakebackError as error:
        has_no_details = error.code != "depended_on" and not (error.code == "unmatched" and names_paths)
        if has_no_details:
            raise
        request = Request.model_validate(fields)
        precheck = preview_run.precheck(ParsedRequest(command=command, request=request))
        if error.code == "unmatched":
            raise RefusalAbout(error, unmatched_selectors.missed_paths(request, precheck)) from None
        labels = [action.label for id in precheck.dependents if (action := preview_run.state.journal.find(id))]
        raise RefusalAbout(error, labels) from None


def _other_preview(state: Json, home: Home, command: names.Command, fields: Json, hides_secrets: bool) -> Json:
    """Preview on a new `PreviewRun`, since one preview uses it up. The result is empty if the request is refused."""
    with suppress(TakebackError), preview_run_of(state, home, hides_secrets) as preview_run:
        return preview_run.preview(command, fields)
    return {}


def _mark_forced(forced: Json, unforced: Json) -> bool:
    """Mark the paths that only force writes, and the problems that it overrides. Returns whether there are any."""
    without_force = {action["id"]: action for action in unforced.get("actions", ())}
    for action in forced["actions"]:
        other = without_force.get(action["id"], {"paths": [], "stuck": []})
        anyway = {(each["path"], each["will"]) for each in other["paths"]}
        for each in action["paths"]:
            each["forced"] = (each["path"], each["will"]) not in anyway
        action["overrides"] = [problem for problem in other["stuck"] if problem not in action["stuck"]]
    stuck = {action["id"] for action in forced["actions"] if action["stuck"]}
    return any(
        (action["overrides"] and action["id"] not in stuck) or any(each["forced"] for each in action["paths"])
        for action in forced["actions"]
    )
