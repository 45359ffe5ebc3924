"""Makes the undo for changes in a database that was found and not tracked, which other reverts leave."""

from collections.abc import Iterable
from itertools import dropwhile, groupby

from takeback.contract.json_type import Json
from takeback.contract.model.action_ids import MOST_NAMED
from takeback.contract.model.journal import Action, Journal

KIND = "sql"


def undo_for(journal: Journal, left: Iterable[Action]) -> Json | None:
    """The fields of the undo that takes those of them that only lack force, and no other change to a database."""
    wanted = {action.id for action in left if action.needs_force}
    if not wanted:
        return None
    fields: Json = {"kind": KIND, "force": True}
    # One that cannot be taken back is no reason to narrow the request.
    standing = [a for a in journal.actions if a.in_effect and a.kind == KIND and a.reversible]
    standing.sort(key=lambda action: (len(action.id), action.id))  # A redo may have changed their order.
    # Newer ones that an earlier revert has left go too: their rows may not fit once a migration has gone back.
    wanted |= {action.id for action in dropwhile(lambda a: a.id not in wanted, standing) if action.needs_force}
    archived = (each for each in journal.segments if each.kinds is None or KIND in each.kinds)
    if all(action.id in wanted for action in standing) and all(each.in_effect <= each.open for each in archived):
        return fields
    spans = [list(group) for is_wanted, group in groupby(standing, lambda a: a.id in wanted) if is_wanted]
    named = [f"{span[0].id}..{span[-1].id}" if span[1:] else span[0].id for span in spans]
    return {**fields, "action": named[-MOST_NAMED:]}
