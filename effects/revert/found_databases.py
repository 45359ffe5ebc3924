"""The extra rules for reverting a change in a database that was found and not tracked.

It needs force, and what it shows of the rows is kept out of the history.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import EffectPart, RevertReport
from takeback.contract.text import clean
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.base.recorder import EffectRecorder, RunRecorder
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.log import LogTransaction
from takeback.store.system.atomic_files import read_hint, write_json

if TYPE_CHECKING:
    from takeback.effects.tracking.workspace import Workspace

NOT_SHOWN = "The database was found and not tracked, so only an operator sees what changed in it."
_FAILED = "It failed. A preview says why."
_PARTLY = "Some of it could not be restored. A preview says why."
_NOTED = "There is more to know of it, which only the revert's own result shows."


class PublicStuck(Stuck):
    """A `Stuck` that anyone may read: its text says nothing of what the database holds."""


class NeedsForce(PublicStuck):
    def __init__(self) -> None:
        super().__init__(
            "The database was found and not tracked, so nothing shows that the run made these changes. "
            "They go only if a person forces the revert."
        )


def check_is_here(stored: StoredEffect) -> None:
    if stored.data is None:
        raise PublicStuck(
            "Its snapshots have stayed on the machine where the database was found, so it cannot be restored."
        )


def check_may_revert(site: Site, stored: StoredEffect) -> None:
    is_found = stored.found and not stored.is_unrecorded
    is_unforced_revert = not (site.force or site.redoing)
    if is_found and is_unforced_revert:
        raise NeedsForce
    if stored.doubtful and is_unforced_revert:
        raise Stuck("Nothing shows that only the run made these changes, so they may be yours. --force reverts them.")
    if is_found and (url := stored.data.get("url")):
        from takeback.effects.sql.discovery import why_not_to_contact

        if why := why_not_to_contact(site.recorder.vault.reveal(url)):
            raise PublicStuck(f"The database was left alone. {why}")


def for_the_history(
    recorder: EffectRecorder, stored: StoredEffect, report: RevertReport, error: Exception | None
) -> RevertReport:
    """Return a report without its reasons, which are stored for `private_details`.

    PostgreSQL's reasons quote rows and name objects.
    """
    is_public = isinstance(error, PublicStuck)
    with suppress(OSError):  # The revert stands, even on a full disk.
        words = {"problem": None if is_public else report.problem, "note": report.note}
        write_json(_details_path(recorder, stored), words, durable=False)
    if report.taken and report.failed:
        return report.model_copy(update={"problem": _PARTLY})
    if report.taken:
        return report.model_copy(update={"note": report.note and _NOTED})
    return RevertReport(
        failed=stuck_part(stored, isinstance(error, NeedsForce)), problem=report.problem if is_public else _FAILED
    )


def stuck_part(stored: StoredEffect, needs_force: bool) -> EffectPart:
    return EffectPart(effect=EffectRef(**stored.reference(), needs_force=needs_force or None))


def private_details(recorder: EffectRecorder, stored: StoredEffect) -> dict[str, str | None]:
    """Return the `problem` and the `note` of its latest revert or redo, in full."""
    return read_hint(_details_path(recorder, stored)) or {}


def leave_behind(workspace: "Workspace", log: LogTransaction, machine: str) -> None:
    """Stop protecting the databases that were found on the machine which the run has left.

    The same address means another database here, so none is contacted.
    """
    # Not at the top: the plugin loads this module, and an import of `sql` makes it patch thread pools.
    from takeback.effects.sql.databases.entries import found_in, label_of
    from takeback.effects.sql.databases.unrecorded import Unrecorded

    state = log.state
    why = f"It was found on {machine}, and its snapshots have stayed there."
    for name in sorted(stuck_part := found_in(state)):
        if state.snapshot:  # What it did since the last snapshot is not known.
            lost = Unrecorded(database=name, why=why)
            RunRecorder(workspace.run).add_done(log, lost, label_of(name, state.label), found=True)
        state.unprotected_databases = [*(state.unprotected_databases or ()), {"name": name, "why": why}]
        log.add("noticed", text=clean(f"{name} is not protected, and cannot be restored from here. {why}"))
    state.databases = [each for each in state.databases or () if each["name"] not in stuck_part] or None


def _details_path(recorder: EffectRecorder, stored: StoredEffect) -> Path:
    return Site(recorder.local, stored.key).folder / "told.json"
