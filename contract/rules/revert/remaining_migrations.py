"""Finds the migrations that stay in effect although a revert has taken back the code from before them."""

from collections.abc import Collection

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Journal

MOST_NAMED = 20


def migrations_left(journal: Journal, reverted: Collection[str]) -> list[Json]:
    """The changes of a schema that stay in effect, though files from before them are among the `reverted` actions."""
    files = (a for a in journal.actions if a.id in reverted and a.kind == names.FILES_KIND and not a.empty)
    if (oldest := next(files, None)) is None:
        return []
    later = (a for a in journal.actions if a.position > oldest.position and a.in_effect)
    return [{"id": a.id, "label": a.label} for a in later if a.effect and a.effect.alters_schema][:MOST_NAMED]
