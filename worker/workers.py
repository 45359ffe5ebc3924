"""The Temporal workers of one home. Only it serves its own queue, because only this machine has its files."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Interceptor, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from takeback.activities.run_activities import Activity, run_activities
from takeback.activities.team_activities import machine_activities, notify_instead, pool_activities
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.model.base import build_all
from takeback.store.home import Home
from takeback.store.shared.configuration import own_bucket
from takeback.worker.connection.unsigned_tasks import screen_tasks
from takeback.worker.embedded.services import Services
from takeback.worker.patches.early_queries import guard_against_early_queries
from takeback.worker.plugin.sandbox import with_takeback
from takeback.worker.state_saving import StateSaving
from takeback.workflows.lost_machine_notice import LostMachineNoticeWorkflow
from takeback.workflows.run import RunWorkflow

MOST_ACTIVITIES = 1000
"""Each live run keeps one waiting on its log."""


def sandbox() -> SandboxedWorkflowRunner:
    return with_takeback(SandboxedWorkflowRunner())


def make_worker(client: Client, home: Home, interceptors: Sequence[Interceptor] = ()) -> Worker:
    """The worker of the home's own queue.

    Workflows are on it with the embedded server, or if release 0.2 started them.
    """
    activities = [*run_activities(home), *machine_activities(home)]
    return _worker(client, home.task_queue, [RunWorkflow], activities, interceptors)


def make_workers(client: Client, services: Services, interceptors: Sequence[Interceptor] = ()) -> list[Worker]:
    home = services.home
    if services.target.embedded:
        worker = make_worker(client, home, [*interceptors, StateSaving(home)])
        screen_tasks(worker, services.target.keys())
        return [worker]
    workers = [make_worker(client, home, interceptors)]
    workers.append(
        _worker(client, names.SHARED_QUEUE, [RunWorkflow, LostMachineNoticeWorkflow], [notify_instead], interceptors)
    )
    try:
        if bucket := own_bucket():
            workers.append(_worker(client, bucket.pool, [], pool_activities(home, bucket), interceptors))
    except TakebackError as error:
        logging.getLogger(__name__).warning("This worker takes no runs from other machines. %s", error.reason)
    return workers


def _worker(
    client: Client, queue: str, workflows: list[type], activities: list[Activity], interceptors: Sequence[Interceptor]
) -> Worker:
    build_all()
    worker = Worker(
        client,
        task_queue=queue,
        workflows=workflows,
        activities=activities,
        interceptors=interceptors,
        workflow_runner=sandbox(),
        max_concurrent_activities=MOST_ACTIVITIES,
        max_cached_workflows=200,
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        # How long a run waits for a worker that has died, before its next task goes to the new one.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
    return guard_against_early_queries(worker)
