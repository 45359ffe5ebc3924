"""Printing a revert's preview and its result."""

from collections.abc import Sized

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.text import count, some
from takeback.contract.views.revert_result import RevertedAction, RevertResult, StuckAction
from takeback.control.output.requests import found_undo_command
from takeback.control.output.screen import Screen

NOT_WATCHED = "Only the recorded changes were reverted. What else it did (a push, a request) was not watched."
MOST_LINES = 15
"""Of each list, where the whole is an option away."""
_STYLES = {"restore": "green", "delete": "red", "merge": "yellow"}
_PAST_STYLES = {"restored": "green", "deleted": "red", "merged": "yellow"}


def show_preview(screen: Screen, preview: Json, in_full: bool, flag: str = "") -> None:
    command = preview["command"]
    checkpoint = preview["checkpoint"]
    target = f" to {checkpoint['label']}" if checkpoint else ""
    screen.line((f"{command.capitalize()} of run {preview['runId']}{target}", "bold"))
    if preview["stopsAgent"] and preview["inWorkflow"]:
        screen.line(("The workflow is held first. Steps that it starts until then are taken back too.", "yellow"))
    elif preview["stopsAgent"]:
        screen.line(("The command is stopped first. What it changes until then is taken back too.", "yellow"))
    for action in preview["actions"]:
        _show_planned(screen, action, None if in_full else MOST_LINES)
    _show_kept(screen, preview["kept"], None if in_full else MOST_LINES, "--dry-run")
    _show_hosts(screen, preview["hosts"])
    if more := preview.get("more", 0):
        screen.line((f"  and up to {count(more, 'more action')}, which this preview does not cover.", "bold yellow"))
    elif not preview["actions"]:
        screen.line("  Nothing would change." if preview["inWorkflow"] else "  No file would change.")
        return
    _show_migrations_left(screen, preview["migrationsLeft"])
    if undo := preview["foundUndo"]:
        how = "Add --force to restore the database too, or afterwards run:"
        screen.line(how, " ", (f"takeback {found_undo_command(undo, flag)}", "bold"))
    if command != "redo" and preview.get("conversation"):
        screen.line(("Your own edits stay, except those that you made while one of its commands ran.", "dim"))
    elif command != "redo" and not (preview["attached"] or preview["inWorkflow"] or preview.get("watch")):
        screen.line(("Edits that you made while an action ran cannot be told from its own, and go too.", "dim"))


def _show_hosts(screen: Screen, hosts: list[str]) -> None:
    if hosts:
        screen.line((f"Connected to {some(hosts, MOST_LINES)}. Any other change there is not taken back.", "dim"))


def _show_kept(screen: Screen, kept: list[Json], most: int | None, option: str) -> None:
    if kept:
        screen.line("Kept, because another process changed it meanwhile:")
    for each in kept[:most]:
        screen.line("    ", (f"{each['change']:<9}", "cyan"), each["path"])
    if most and kept[most:]:
        screen.line((f"    and {len(kept) - most:,} more ({option} lists all)", "dim"))


def _show_migrations_left(screen: Screen, actions: list[Json]) -> None:
    if actions:
        ids = some(action["id"] for action in actions)
        warning = f"Warning: the files go back and the schema does not ({ids}), so the code may not fit the database."
        screen.line((warning, "bold yellow"))


def _show_planned(screen: Screen, action: Json, most: int | None) -> None:
    def show_rest(items: Sized, indent: str = "    ") -> None:
        if most and len(items) > most:
            screen.line((f"{indent}and {len(items) - most:,} more (--dry-run lists all)", "dim"))

    def show_paths(items: list[Json], indent: str) -> None:
        for item in items[:most]:
            screen.line(indent, (f"{item['will']:<8}", _STYLES[item["will"]]), item["path"])
        show_rest(items, indent)

    screen.line((f"  {action['id']}", "bold"), f" {action['label']}")
    show_paths([item for item in action["paths"] if not item.get("outside")], "    ")
    if outside := [item for item in action["paths"] if item.get("outside")]:
        screen.line(("    Outside the workspace:", "bold yellow"))
        show_paths(outside, "      ")
    for line in action["gitLines"]:
        screen.line("    ", ("git     ", "green"), line)
    for line in action["effects"][:most]:
        screen.line("    ", line)
    show_rest(action["effects"])
    if action.get("needsForce"):
        screen.line("    ", action["summary"])
    for line in action["stuck"]:
        screen.line("    ", ("stuck   ", "bold red"), line)
    for line in action["notes"]:
        screen.line("    ", (f"note    {line}", "dim"))


def show_result(screen: Screen, result: RevertResult, status: Json, flag: str = "") -> None:
    is_redo = result.command == "redo"
    in_workflow = status["inWorkflow"]
    verb = "Redone" if is_redo else "Compensated" if in_workflow else "Reverted"
    for action in result.actions[:MOST_LINES]:
        screen.line((f"{verb} ", "green"), _name(action, in_workflow))
    if len(result.actions) > MOST_LINES or result.moved_count > len(result.moved_ids):
        screen.line(f"In all, {count(result.moved_count, 'action')} {verb.lower()}.")
    _show_written(screen, result)
    _show_kept(screen, [each.wire() for each in result.kept], MOST_LINES, "--json")
    for note in filter(None, [*result.notes, result.unlisted, *([] if is_redo else status["notices"])]):
        screen.line((f"Note: {note}", "dim"))
    for stuck in result.stays[:MOST_LINES]:
        _show_stuck(screen, stuck, "Not redone " if is_redo else "Stuck ", in_workflow)
    if status.get("unprotected"):
        screen.line((f"Not watched, and so not undone: {', '.join(status['unprotected'])}.", "yellow"))
    _show_migrations_left(screen, result.migrations_left)
    did_something = result.actions or result.unlisted or in_workflow
    if not result.complete:
        _show_what_helps(screen, result, flag)
    elif result.checkpoint:
        back = f"{result.run_id} is back at {result.checkpoint['label'].removesuffix('.')}."
        if did_something:
            screen.line((f"Run {back}", "bold"))
        else:  # What its calls did elsewhere is not known.
            screen.line(f"No file was changed. As far as its workspace goes, run {back}")
    elif not did_something:
        screen.line("No file was changed.")
    if result.forced and result.paths:
        screen.line(("What this replaced is stored. `takeback export --replaced FOLDER` writes it out.", "dim"))
    may_have_unwatched_effects = status.get("kind") in ("command", "agent", "conversation")
    _show_hosts(screen, result.hosts)
    if result.moved_ids and not is_redo and may_have_unwatched_effects and not result.all_hosts_known:
        screen.line((NOT_WATCHED, "dim"))


def _name(action: RevertedAction, in_workflow: bool) -> str:
    if action.kind == names.FILES_KIND and action.summary and not in_workflow:
        return f"{action.id}, which changed {action.summary}"
    return f"{action.id} {action.label}".rstrip()


def _show_written(screen: Screen, result: RevertResult) -> None:
    for each in result.paths[:MOST_LINES]:
        screen.line("    ", (f"{each.change:<9}", _PAST_STYLES[each.change]), each.path)
    if more := len(result.paths[MOST_LINES:]):
        screen.line((f"    and {more:,} more (--json lists all)", "dim"))
    for line in result.git_lines:
        screen.line("    ", ("git      ", "green"), line)


def _show_stuck(screen: Screen, stuck: StuckAction, verb: str, in_workflow: bool) -> None:
    name = stuck.id if stuck.kind == names.FILES_KIND and not in_workflow else f"{stuck.id} {stuck.label}".rstrip()
    if stuck.needs_force:  # Why is said once, for all of them.
        screen.line(("Left ", "bold red"), name)
        screen.line("    ", stuck.summary or "")
    elif stuck.owed:
        screen.line(("Owed ", "bold yellow"), f"{name}: {stuck.problem}")
    else:
        screen.line((verb, "bold red"), f"{name}: {stuck.problem}")


def _show_what_helps(screen: Screen, result: RevertResult, flag: str) -> None:
    verb = "redone" if result.command == "redo" else "taken back"
    listed = " `takeback log` lists them." * (result.failed_count > min(MOST_LINES, len(result.stays)))
    failed = [stuck for stuck in result.stays if not stuck.needs_force]
    if failed_count := result.failed_count - (len(result.stays) - len(failed)):
        screen.line(f"{count(failed_count, 'action')} could not be {verb}, in whole or in part.{listed}")
    advice = ["The same command tries again."] * (not all(stuck.irreversible for stuck in failed))
    if any(stuck.owed for stuck in failed):
        advice = ["`takeback status` shows how what is owed ends. The same command tries again at once."]
    if any(stuck.force_helps for stuck in failed):
        advice.append("Where later changes are in the way, --force replaces them.")
    if advice:
        screen.line(" ".join(advice))
    if result.found_undo:
        screen.line(next(stuck.problem for stuck in result.stays if stuck.needs_force), "" if failed_count else listed)
        screen.line("To restore the database: ", (f"takeback {found_undo_command(result.found_undo, flag)}", "bold"))
        screen.line(("That also takes back what you wrote meanwhile. --dry-run shows it, and redo returns it.", "dim"))
