"""The words for what a close ends and sends. The facts are those of `contract/views/on_close.py`."""

from takeback.contract.json_type import Json
from takeback.contract.text import count


def what_it_sends(facts: Json | None) -> list[str]:
    """List the held mail that a close sends. A worker of an earlier release gives no facts."""
    if not facts or not facts["heldCount"]:
        return []
    mails = count(facts["heldCount"], "held mail")
    heading = f"It sends {mails} at once:" if facts["sendsHeld"] else f"Its machine is away, so it drops {mails}:"
    return [heading, *_listed(facts["held"], facts["heldCount"])]


def what_it_ends(facts: Json | None, run_id: str) -> list[str]:
    if not facts:
        return []
    lines = []
    if owed := facts.get("owedCount"):
        lines += [f"It gives up {count(owed, 'owed compensation')}:", *_listed(facts["owed"], owed)]
    if undoable := facts["undoableCount"]:
        lines += [f"It ends the right to undo {count(undoable, 'action')}:", *_listed(facts["undoable"], undoable)]
    if older := facts["olderInEffect"]:
        lines.append(f"It leaves {count(older, 'older action')} in effect for good.")
    if redoable := facts["redoableCount"]:
        lines.append(f"It ends the right to redo {count(redoable, 'reverted action')}.")
    if facts["exportable"]:
        lines.append(f"`takeback export --run {run_id} DEST` still gives its files, until `gc` drops the run.")
    return lines


def _listed(actions: list[Json], total: int) -> list[str]:
    more = [f"  and {total - len(actions):,} more"] if total > len(actions) else []
    return [*(f"  {action['id']}  {action['label']}" for action in actions), *more]
