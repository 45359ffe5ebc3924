"""The activities for runs whose machine is away: answering for one, taking it over, and letting it go."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from takeback.activities import closing, movable_runs
from takeback.activities.alerts import send_alert
from takeback.activities.heartbeat import in_thread
from takeback.activities.run_activities import Activity
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.store.home import Home
from takeback.store.machine_id import own_name, place_of
from takeback.store.policy_files import load_notify_settings
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.file_locks import locked
from takeback.supervision.process import control

if TYPE_CHECKING:
    from takeback.store.shared.bucket import Bucket

T = TypeVar("T")


def machine_activities(home: Home) -> list[Activity]:
    @activity.defn(name=names.ANSWER_ACTIVITY)
    async def answer(request: Json) -> Json:
        """Confirm that this machine has the run. That it runs at all shows that the machine is back."""

        def confirm() -> None:
            if shared := movable_runs.shared_run(StoredRun(home, request["key"])):
                shared.renew()
                shared.upload()
            elif request["movable"]:
                raise TakebackError("not_local", "The run's files are no longer in this home.")

        await _in_thread_with_retries(confirm)
        return dict(request["place"])

    @activity.defn(name=names.LEAVE_ACTIVITY)
    async def leave(request: Json) -> Json:
        """Let go of a run that was closed, or taken by another, while this machine was away."""
        run = StoredRun(home, request["key"])
        if (
            activity.info().workflow_id == names.lost_machine_workflow_id(run.key, request["epoch"])
            and run.folder.exists()
        ):
            await _in_thread_with_retries(lambda: _leave(run, request))
        return {}

    return [answer, leave]


def _leave(run: StoredRun, request: Json) -> None:
    if request["movable"]:
        from takeback.supervision.failover import adoption

        return adoption.leave(run, request["epoch"])
    with locked(run.folder / "orders.lock"):
        with suppress(TakebackError):
            control.stop(run)
        closing.close(run)


def pool_activities(home: Home, bucket: "Bucket") -> list[Activity]:
    from takeback.store.shared.lease import Lease
    from takeback.supervision.failover import adoption

    @activity.defn(name=names.TAKE_ACTIVITY)
    async def take(request: Json) -> Json:
        """Take a movable run onto this machine.

        The history gives only a key. What is run comes from the bucket, where the team's key vouches for it.
        """
        run = StoredRun(home, request["key"])
        run_id = str(activity.info().workflow_id)
        epoch = await _in_thread_with_retries(
            lambda: adoption.take(run, run_id, bucket, lambda: not activity.is_cancelled())
        )
        return place_of(home, epoch)

    @activity.defn(name=names.PURGE_ACTIVITY)
    async def purge(request: Json) -> Json:
        lease = Lease(bucket, StoredRun(home, request["key"]).key)
        run_id = activity.info().workflow_id

        def remove() -> None:
            if (found := lease.read()) is None or found[0].run_id == run_id:
                lease.purge()

        await _in_thread_with_retries(remove)
        return {}

    return [take, purge]


@activity.defn(name=names.STAND_IN_ACTIVITY)
async def notify_instead(message: Json) -> Json:
    """Send an alert by this worker's own settings, because the run's `[notify]` is on its machine."""
    settings = await in_thread(load_notify_settings)
    if not settings.channels:
        reason = f"The run's machine is away, and the worker on {own_name()} has no [notify] of its own."
        raise ApplicationError(reason, type=names.NO_CHANNEL)
    failures = []
    for channel in settings.channels:
        try:
            await send_alert(settings, {**message, "channel": channel})
        except ApplicationError as error:
            failures.append(error)
    if failures:  # Another try would tell the same again where it has arrived.
        some_were_sent = len(failures) < len(settings.channels)
        raise ApplicationError(failures[0].message, type=failures[0].type, non_retryable=some_were_sent)
    return {}


async def _in_thread_with_retries(work: Callable[[], T]) -> T:
    """Run blocking work, and let Temporal retry any error: later, or on another worker."""
    try:
        return await in_thread(work)
    except ApplicationError as error:
        raise ApplicationError(error.message, type=error.type) from None
