"""Collecting the store's garbage, on request or on a schedule.

The worker keeps the time, and a process does the work.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.policy.settings import HOUSEKEEPING_KEYS
from takeback.contract.text import clean
from takeback.store.home import Home
from takeback.store.policy_files import load_store_settings
from takeback.worker.embedded.services import Services
from takeback.worker.observability.logs import logger

if TYPE_CHECKING:
    from temporalio.client import Client

    from takeback.store.maintenance.gc import GcReport
    from takeback.store.maintenance.owners import BlobOwner
    from takeback.store.shared.step_store import StepStore

LONGEST_SLEEP = 3600.0
"""The settings may change, and a sleeping machine stops the timers."""
AFTER_A_START = 120.0
"""Whoever has started the worker wants the machine for something else."""
SCHEDULED_TIMEOUT = 600.0
SCHEDULED_SLACK = 0.1


async def maintain_store(client: "Client", services: Services) -> None:
    """Reconcile the runs and collect garbage, for as long as the worker runs."""
    from takeback.worker.reconcile import keep_reconciled

    await asyncio.gather(keep_reconciled(client, services), _collect_on_schedule(services))


async def _collect_on_schedule(services: Services) -> None:
    stamp = services.home.path / "store" / "collected"
    started, last = time.time(), 0.0
    while True:
        pause = LONGEST_SLEEP
        try:
            if interval := (await asyncio.to_thread(load_store_settings)).gc_interval:
                if not stamp.exists():
                    stamp.touch(0o600)
                last = max(last, min(stamp.stat().st_mtime, time.time()))
                pause = max(last + interval, started + min(interval, AFTER_A_START)) - time.time()
                if pause <= 0:
                    await _collect_in_subprocess(services)
                    last = time.time()
                    with suppress(OSError):
                        os.utime(stamp)
        except (TakebackError, OSError) as error:
            logger.warning("gc: %s", explain(error).reason)
            pause = LONGEST_SLEEP
        await asyncio.sleep(min(pause, LONGEST_SLEEP))


async def collect(
    services: Services, dry_run: bool = False, scheduled: bool = False, store: "StepStore | None" = None
) -> tuple["GcReport", str | None]:
    """Run gc, in the home and in a plugin's `store`. Returns its report, and why Temporal could not be asked."""
    from temporalio.service import RPCError

    from takeback.activities.closing import clean_up_closed
    from takeback.store.maintenance.gc import GarbageCollection
    from takeback.store.maintenance.owners import owners
    from takeback.worker import closed_runs
    from takeback.worker.expired_runs import ExpiredRuns

    settings = load_store_settings()
    learned, why_not_asked = {}, None
    expired: list[str] = []
    settings.require(*HOUSEKEEPING_KEYS)
    if store or (services.has_history and any(owners(services.home))):
        try:
            if not scheduled:
                await services.ensure(worker=False)
            client = await services.target.connect()
            learned = await closed_runs.ask(client, services.home)
            sweep = ExpiredRuns(client, dry_run)
            expired = sweep.dropped
            await sweep.sweep_home(services.home)
            if store:
                await sweep.sweep_store(store)
        except (TakebackError, OSError, RPCError) as error:
            why_not_asked = explain(error).reason
    collection = GarbageCollection(services.home, settings, learned, before_dropping=_clear_beside_workspace)
    if scheduled:
        collection.timeout, collection.slack = SCHEDULED_TIMEOUT, SCHEDULED_SLACK
    report = collection.run(dry_run)
    report.expired = expired
    if not dry_run:
        report.warnings += clean_up_closed(services.home)
    if why_not_asked:
        report.warnings.insert(0, f"{why_not_asked} So only runs that were seen to close can be dropped.")
    return report, why_not_asked


def _clear_beside_workspace(owner: "BlobOwner") -> None:
    from takeback.effects.rebuild import writer

    if owner.run_id:
        with suppress(OSError):
            writer.discard(writer.aside_for(owner.run))


async def _collect_in_subprocess(services: Services) -> None:
    environment = {**os.environ, **services.target.environment(), names.HOME_VARIABLE: str(services.home.path)}
    command = [sys.executable, "-P", "-m", __name__]
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        output, _ = await asyncio.to_thread(process.communicate)
    finally:
        process.kill()
    for line in output.decode(errors="replace").splitlines():
        logger.warning("gc: %s", clean(line))


def _main() -> None:
    os.nice(10)
    try:
        warnings = asyncio.run(collect(Services(Home.locate(), {}, print), scheduled=True))[0].warnings
    except Exception as error:
        warnings = [explain(error).reason]
    print(*warnings, sep="\n", end="", flush=True)
    os._exit(0)  # Tearing the interpreter down races with the threads of Temporal's client.


if __name__ == "__main__":
    _main()
