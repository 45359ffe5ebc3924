"""Movable runs: checking which machine has a run, and making a new run movable."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.policy.settings import Policy
from takeback.contract.text import printable
from takeback.store.home import Home
from takeback.store.runs.local_lease import LocalLease
from takeback.store.runs.stored_run import StoredRun

NO_OTHER_WORKER = (
    "No other worker that is up could take this run. Each needs the same [store] url and the same "
    f"{names.STORE_KEY_VARIABLE}, from before it starts."
)


def placed(run: StoredRun) -> Json:
    """Return where a new run is, and its lease, as the JSON of the run's setup."""
    from takeback.store.machine_id import place_of

    terms = LocalLease(run.folder).terms
    return {"place": place_of(run.home), "lease": run.spec.lease, "pool": terms and terms.pool}


def check_here(state: Json, home: Home) -> None:
    """Refuse a run whose files are on another machine.

    A machine that it has left may still have a copy, which is out of date.
    """
    if place := _elsewhere(state, home):
        run_id = state["setup"]["runId"]
        reason = f"Run {run_id} has its files on {place['name']} (home {place['id']}). Use that machine and home."
        if state["setup"]["placed"]["pool"] and not state["closed"]:
            reason += " If it is gone, a request such as `takeback rollback --run ID --yes` has another worker take it."
        raise TakebackError("not_local", printable(reason))


def check_unmoved(state: Json, home: Home) -> None:
    """Refuse a run that has left this machine, for a command that named no run.

    Its user means the folder that they are in, and would mistake a revert elsewhere for one here.
    """
    if place := _elsewhere(state, home):
        run_id = state["setup"]["runId"]
        reason = (
            f"Run {run_id} has moved to {place['name']} (home {place['id']}), and works on its files there. "
            f"Nothing was done. To send it a request from here, add --run {run_id}."
        )
        raise TakebackError("not_local", printable(reason))


def _elsewhere(state: Json, home: Home) -> Json | None:
    start = state["setup"].get("placed")
    place = start and (state["whereabouts"]["movedTo"] or start["place"])
    return place if place and place["id"] != home.id else None


def can_move(run: StoredRun) -> bool:
    return LocalLease(run.folder).terms is not None


def should_be_movable(policy: Policy, asked: bool, is_embedded: bool) -> bool:
    """Decide whether a new run is movable.

    The policy's setting is ignored with the embedded server, which no other machine shares.
    """
    if is_embedded and asked:
        reason = "--movable needs a Temporal that other workers share. Set TEMPORAL_ADDRESS, or pass --address."
        raise TakebackError("not_movable", reason)
    if not is_embedded and not asked:
        policy.store.require("movable")
    return not is_embedded and (asked or policy.store.movable)


@contextmanager
def shared(run: StoredRun, policy: Policy) -> Iterator[None]:
    """Take the lease of a new run. If the run cannot be started, nothing of it stays in the bucket."""
    from takeback.store.shared.uploader import SharedRun

    made = SharedRun.create(run, policy.store)
    try:
        yield
    except BaseException:
        with suppress(TakebackError):
            made.purge()
        raise


def obstacles_to_moving(run: StoredRun) -> Iterator[str]:
    """Yield a warning for each thing that would keep the run from moving.

    They are shown at the start, since a move is refused only when it is needed.
    """
    from takeback.effects.files.git.layout import why_not_portable
    from takeback.effects.tracking.workspace import Workspace

    spec = run.spec
    left_out = Workspace(run).scope.git_parts
    for repository in spec.repositories:
        if why := why_not_portable(repository, spec.workspace, os.path.lexists(f"{spec.workspace}/.git"), left_out):
            yield printable(f"This run can move only to a machine that has {repository} exactly as it is here: {why}.")


def upload_start(run: StoredRun) -> None:
    """Upload a new run to the bucket.

    This comes before its workflow starts, so that whichever machine takes it finds it whole.
    """
    from takeback.effects.tracking.workspace import Workspace
    from takeback.store.shared.uploader import SharedRun

    SharedRun.of(run).upload(files=Workspace(run).snapshot_now(run.log.state()))
