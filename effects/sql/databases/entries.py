"""The entries for databases in the state of a run's log, and a change that is seen in one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from takeback.store.runs.log import LogState

if TYPE_CHECKING:
    from takeback.effects.base.effect import Effect

DatabaseEntry = dict[str, Any]
UNREAD = "unread"
"""In an entry: why it could not be read at the last try."""
FOUND = "found"
"""In an entry: the project names it, but nobody has tracked it. Its changes have the same mark."""
TOO_LARGE = ("too_large", "database_too_large")
JOURNALING = "journaling"
"""In an entry: the names under which tracked connections have written to it."""


@dataclass(frozen=True)
class DatabaseChange:
    database: str
    effect: "Effect"
    doubtful: bool = False
    """It may be a person's, so only force reverts it."""
    found: bool = False
    after_outage: bool = False
    is_outage: bool = False
    """It holds no change, so to revert it restores nothing."""

    def label(self, cause: str | None) -> str:
        if self.is_outage:
            return f"Outage of {self.database}" + (f", during: {cause}" if cause else "")
        if self.after_outage:
            return f"Changes in {self.database}, since it could last be read"
        return label_of(self.database, cause)


def entry_in(state: LogState, name: str) -> DatabaseEntry | None:
    return next((each for each in state.databases or () if each["name"] == name), None)


def identity_of(database: DatabaseEntry) -> str | None:
    """Return what identifies a database under each of its names."""
    return database["snapshot"].get("identity") if database["snapshot"] else None


def unread(state: LogState) -> dict[str, str]:
    return {each["name"]: each[UNREAD] for each in state.databases or () if UNREAD in each}


def found_in(state: LogState) -> set[str]:
    return {each["name"] for each in state.databases or () if FOUND in each}


def set_unprotected(state: LogState, name: str, why: str | None) -> None:
    reasons = {each["name"]: each["why"] for each in state.unprotected_databases or ()} | {name: why}
    state.unprotected_databases = [{"name": each, "why": text} for each, text in reasons.items() if text] or None


def label_of(name: str, cause: str | None) -> str:
    return f"Changes in {name}" + (f", by: {cause}" if cause else "")
