"""The activities of a supervised or attached run. Each may be called again after a crash."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Any

from temporalio import activity

from takeback.activities import closing, long_reverts, movable_runs, queued_messages
from takeback.activities.alerts import send_alert
from takeback.activities.heartbeat import in_thread
from takeback.activities.watches import SparseHeartbeat, forget_watch_soon, note_watch
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.activity_payloads import StoreCall
from takeback.contract.model.orders import Revert, SetCheckpoint
from takeback.contract.model.reports import PrecheckQuery
from takeback.effects.revert import dispatch
from takeback.effects.tracking import mcp_calls, revert_status
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs import effect_log, saved_state
from takeback.store.runs.local_lease import LocalLease
from takeback.store.runs.log import BATCHES_PER_READ
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets.run_secrets import batches_for_history
from takeback.store.system.file_locks import locked
from takeback.supervision.process import control, pause_for_revert
from takeback.supervision.process.heartbeat import HeartbeatWatch
from takeback.supervision.process.launch import SIGN_OF_LIFE_EVERY

WATCH_FOR = 3600.0
_SLOWEST_POLL = 0.26
_SIDE_EFFECTS = (*names.REVERT_ACTIVITIES, names.LAUNCH_ACTIVITY, names.DELIVER_ACTIVITY)

Operation = Callable[[StoredRun, Any], object]
Activity = Callable[[Json], Awaitable[Json]]


def _drain(run: StoredRun, for_revert: bool | None) -> Json | None:
    """Bring the run's log up to date. Returns a refusal if the workspace cannot be written now."""
    if for_revert and run.log.state().gate == "open":
        mcp_calls.interrupt(run)
    control.adopt(run)
    if not run.attached and run.log.state().lent:  # A revert has used up its attempts.
        pause_for_revert.unpause(run)
    revert_status.note_over(run)  # A run takes no request in the middle of a revert.
    workspace = Workspace(run)
    if obstacle := workspace.obstacle():
        return {"code": obstacle.code, "reason": obstacle.reason}
    if run.attached or run.log.state().effects:
        with run.log.transaction() as log:
            effect_log.end_orphans(run.log, log)
            if run.attached:
                workspace.catch_up(log)
    if run.log.state().databases:
        with run.log.transaction() as log:
            if log.state.snapshot is None:
                workspace.databases.close_outages(log)
    return None


def _settle(run: StoredRun, expected: Json) -> None:
    """Bring a machine that is back in line with what its run decided while it was away."""
    control.abandon(run, expected["launch"])
    if expected["is_free"]:
        if not run.attached and run.log.state().lent:
            pause_for_revert.unpause(run)
        control.release(run)


def _launch(run: StoredRun, order: int | Json) -> None:
    """Launch the agent again. A plain command's order is only the launch's number."""
    control.launch_again(run, **order if isinstance(order, dict) else {"launch": order})


def _checkpoint(run: StoredRun, order: Json) -> None:
    checkpoint = SetCheckpoint.model_validate(order)
    state = run.log.state()
    if run.attached and state.gate == "held" and state.last_request != checkpoint.request:
        control.release(run)  # A run that is taken over gives no such order, so its hand-back could not be written.
    with run.log.transaction() as log:
        if log.state.last_request != checkpoint.request:
            log.state.last_request = checkpoint.request
            Workspace(run).checkpoint(log, checkpoint.label, request=checkpoint.request)


def _revert(run: StoredRun, fields: Json) -> Json:
    order = Revert(**fields)
    if not order.spares:
        return revert_status.announcing(run, order, lambda: dispatch.carry_out(Workspace(run), order)).wire()
    try:
        return dispatch.carry_out(Workspace(run), order, lambda: pause_for_revert.paused(run)).wire()
    finally:
        pause_for_revert.unpause(run)


def _store_segment(run: StoredRun, archive: Json) -> str:
    with Blobs(run.home) as blobs:
        ref = blobs.put_json(archive)
        blobs.commit()
    return ref


def _load_segment(run: StoredRun, ref: str) -> object:
    with Blobs(run.home) as blobs:
        return blobs.get_json(ref)


_OPERATIONS: dict[str, Operation] = {
    names.READ_ACTIVITY: lambda run, _: None,
    names.DRAIN_ACTIVITY: _drain,
    names.INSPECT_ACTIVITY: lambda run, query: dispatch.inspect(Workspace(run), PrecheckQuery(**query)).wire(),
    names.HOLD_ACTIVITY: lambda run, _: control.freeze(run),
    names.SPARE_ACTIVITY: lambda run, _: pause_for_revert.hold(run),
    names.STOP_ACTIVITY: lambda run, order: control.stop(run, **order or {}),
    names.LAUNCH_ACTIVITY: _launch,
    names.RELEASE_ACTIVITY: lambda run, _: control.release(run),
    names.CHECKPOINT_ACTIVITY: _checkpoint,
    names.REVERT_ACTIVITY: _revert,
    names.REVERT_SEVERAL_ACTIVITY: lambda run, order: long_reverts.revert_several(run, order, _revert),
    names.SEARCH_ACTIVITY: long_reverts.search,
    names.DELIVER_ACTIVITY: lambda run, ref: dispatch.deliver(Workspace(run), ref).wire(),
    names.ARCHIVE_ACTIVITY: _store_segment,
    names.LOAD_SEGMENT_ACTIVITY: _load_segment,
    names.SETTLE_ACTIVITY: _settle,
    names.END_RECORDING_ACTIVITY: lambda run, _: closing.end_recording(run),
    names.CLOSE_ACTIVITY: lambda run, _: closing.close(run),
}


def run_activities(home: Home) -> list[Activity]:
    return [
        _watch(home),
        _notify(home),
        *(_entry_point(home, name, operation) for name, operation in _OPERATIONS.items()),
    ]


def _entry_point(home: Home, name: str, operation: Operation) -> Activity:
    @activity.defn(name=name)
    async def perform(request: Json) -> Json:
        call = StoreCall.model_validate(request)
        if name == names.LAUNCH_ACTIVITY:
            await queued_messages.fill_in(call.argument)

        def work() -> Json:
            run = _stored_run(home, call)
            if name not in (names.STOP_ACTIVITY, names.CLOSE_ACTIVITY):
                _check_up_to_date(run, call)
            if name in _SIDE_EFFECTS:
                saved_state.sync(run.folder)
            # An attempt that Temporal has given up on may still be at work. A slow mail server holds up no order.
            with locked(run.folder / ("outbox.lock" if name == names.DELIVER_ACTIVITY else "orders.lock")):
                with movable_runs.under_lease(run, name):
                    value = operation(run, call.argument)
                is_gone = name == names.CLOSE_ACTIVITY and LocalLease(run.folder).terms
                return {} if is_gone else _result(run, call, value)

        return await in_thread(work)

    return perform


def _watch(home: Home) -> Activity:
    @activity.defn(name=names.WATCH_ACTIVITY)
    async def watch(request: Json) -> Json:
        """Wait for the log to grow. This is also how a restarted worker adopts a running command."""
        call = StoreCall.model_validate(request)
        heartbeat = SparseHeartbeat()
        run = await in_thread(lambda: _stored_run(home, call))
        note_watch(home, run.key)
        if LocalLease(run.folder).terms:
            await in_thread(lambda: _check_up_to_date(run, call))
        started = checked = time.monotonic()
        lease = HeartbeatWatch(run)
        # An error ends the wait too. Reading the log below then names it.
        with suppress(OSError, TakebackError), ExitStack() as at_end:
            at_end.callback(forget_watch_soon, home, run.key)
            while (waited := time.monotonic() - started) < WATCH_FOR and not run.log.has_more(call.log_offset):
                if time.monotonic() - checked > SIGN_OF_LIFE_EVERY:
                    checked = time.monotonic()
                    heartbeat.beat_if_due()
                    if lease.is_lost():
                        await in_thread(lambda: control.adopt(run))
                await asyncio.sleep(min(_SLOWEST_POLL, 0.004 + waited / 20))
        return await in_thread(lambda: _result(_stored_run(home, call), call, None))

    return watch


def _notify(home: Home) -> Activity:
    @activity.defn(name=names.NOTIFY_ACTIVITY)
    async def notify(request: Json) -> Json:
        """Send an alert. It takes no lock, so that a slow webhook delays no order."""
        call = StoreCall.model_validate(request)
        spec = await in_thread(lambda: _stored_run(home, call).spec)
        await send_alert(spec.notify, call.argument, spec.environment)
        return {}

    return notify


def _stored_run(home: Home, call: StoreCall) -> StoredRun:
    """Open the run in the store. A worker acts only on what its owner's store holds for this very workflow."""
    run = StoredRun(home, call.key)
    if run.spec.run_id != activity.info().workflow_id:
        raise TakebackError("unknown_run", "The store holds no such run for this workflow.")
    return run


def _check_up_to_date(run: StoredRun, call: StoreCall) -> None:
    if call.log_offset and not run.log.has_reached(call.log_offset):
        reason = "This run's log is older than its workflow, as after a restore from a backup."
        if LocalLease(run.folder).terms:  # The shared store has the rest.
            raise TakebackError(names.MOVED_AWAY, reason)
        way_out = "It can only be closed. `takeback export --at start DEST` still gives its files as they were."
        raise TakebackError("store_damaged", f"{reason} {way_out}")


def _result(run: StoredRun, call: StoreCall, value: object) -> Json:
    batches = (
        [] if activity.info().activity_type == names.ARCHIVE_ACTIVITY else batches_for_history(run, call.log_offset)
    )
    movable_runs.upload(run)
    return {"value": value, "batches": batches, "more": len(batches) == BATCHES_PER_READ}
