"""Fails a workflow at every step in turn, and checks that its compensations put the world back."""

import asyncio
import tempfile
import uuid
from collections.abc import Callable, Collection
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from takeback.contract.json_type import Json
from takeback.contract.plugin import declarations
from takeback.testing.check import CLEAN_UP_SECONDS, Check, Drive
from takeback.testing.failure_injection import FailureInjector
from takeback.testing.trial import RecoveryCheckFailed, Report
from takeback.worker.plugin.plugin import RecoveryPlugin
from takeback.workflows.sdk import internals

__all__ = ["RecoveryCheckFailed", "Report", "check_recovery"]


async def check_recovery(
    client: Client,
    workflow: type,
    *args: Any,
    snapshot: Callable[[], object],
    reset: Callable[[], object] | None = None,
    drive: Drive | None = None,
    stays: Collection[str] = (),
    timeout: float = 60.0,
    **worker_options: Any,
) -> Report:
    """Run `workflow(*args)` many times, failing each step in turn, and roll it back each time.

    Args:
        client: Connected to a real server.
        workflow: A `@recoverable` class.
        snapshot: Describes the world, as a value that can be copied and compared. It may be async.
        reset: Called before each run. It may be async.
        drive: Sends a run its updates and signals. The run is rolled back once this has returned and no step runs.
        stays: The irreversible and undeclared steps that are expected, by name. Any other fails the check.
        timeout: Seconds for one run with its rollback.
        worker_options: As for `Worker`: `activities`, child `workflows`, `plugins` and so on.

    Raises:
        RecoveryCheckFailed: At the first run that does not put the world back.
    """
    name = _name_of_run(workflow)
    queue = f"takeback-testing-{uuid.uuid4().hex}"
    injector = FailureInjector()
    expected = {stays} if isinstance(stays, str) else set(stays)
    with tempfile.TemporaryDirectory(prefix="takeback-testing-", ignore_cleanup_errors=True) as store:
        client, worker = _worker(client, queue, workflow, injector, worker_options, store)
        return await _run(Check(client, queue, name, args, snapshot, reset, drive, expected, timeout, injector), worker)


async def _run(check: Check, worker: Worker) -> Report:
    serving = asyncio.create_task(worker.run())
    checking = asyncio.create_task(check.run_trials())
    try:
        await asyncio.wait([serving, checking], return_when=asyncio.FIRST_COMPLETED)
        if not checking.done():
            serving.result()
        return checking.result()
    finally:
        checking.cancel()
        await asyncio.wait([checking])  # It ends its workflows first.
        if not serving.done():
            # An activity that ignores its cancel must not keep the test from ending.
            await asyncio.wait([asyncio.create_task(worker.shutdown()), serving], timeout=CLEAN_UP_SECONDS)
        if serving.done():
            await asyncio.to_thread(internals.tear_down_cached_workflows, worker)


def _name_of_run(main: object) -> str:
    name = internals.workflow_name(main) if isinstance(main, type) else None
    if not (name and declarations.run_of(main)):
        raise TypeError(f"check_recovery takes a workflow's class that is marked @recoverable, not {main!r}")
    return name


def _worker(
    client: Client, queue: str, main: type, injector: FailureInjector, options: Json, store: str
) -> tuple[Client, Worker]:
    """Make the test's worker, with a RecoveryPlugin of its own.

    The user's may be off, or may page somebody, so only its declarations are kept.
    """
    config = client.config()
    given = [*config["plugins"], *options.get("plugins", ())]
    tools = {name: tool for each in given if isinstance(each, RecoveryPlugin) for name, tool in each._tools.items()}
    config["plugins"] = [each for each in config["plugins"] if not isinstance(each, RecoveryPlugin)]
    plugins = [each for each in options.get("plugins", ()) if not isinstance(each, RecoveryPlugin)]
    options = {
        **options,
        "workflows": list(dict.fromkeys([main, *options.get("workflows", ())])),
        "plugins": [*plugins, RecoveryPlugin(tools=tools, store=store)],
        "interceptors": [*options.get("interceptors", ()), injector],
    }
    client = Client(**config)
    return client, Worker(client, task_queue=queue, **options)
