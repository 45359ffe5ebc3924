"""`takeback worker`: run the worker in the foreground."""

import os
from typing import TYPE_CHECKING

import click

from takeback.control.cli.options import command, not_empty
from takeback.control.operations.exit_status import FAILED

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command(
    "worker",
    "takeback worker --address temporal.example.com:7233",
    "takeback worker --monitor 0.0.0.0:9464 --log-format json",
)
@click.option(
    "--monitor", metavar="[HOST:]PORT", callback=not_empty, help="Serve /healthz, /readyz and /metrics there."
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="The log's format. With json, each event of a run is logged too.",
)
@click.option(
    "--grace",
    metavar="SECONDS",
    type=click.IntRange(0, 86400),
    default=25,
    help="How long a revert may continue after SIGTERM. By default, 25.",
)
async def worker(session: "Session", monitor: str | None, log_format: str, grace: int) -> int:
    """Run this machine's worker in the foreground.

    Use this under a service manager or in a container. It replaces the worker that runs in the background.
    """
    from takeback.contract.errors import TakebackError
    from takeback.worker.observability.logs import logger
    from takeback.worker.serve import serve_in_foreground

    services = session.services

    def announce() -> None:
        queue = session.home.task_queue
        session.screen.result({"address": services.target.address, "taskQueue": queue, "pid": os.getpid()})
        say = logger.info if log_format == "json" else session.screen.line
        say(f"Serving task queue {queue} of {services.target}. Ctrl-C stops the worker, but no run.")

    try:
        await serve_in_foreground(services, announce, grace, monitor, json_log=log_format == "json")
    except TakebackError as error:
        if log_format != "json":
            raise
        logger.error(error.reason, extra={"takeback": {"code": error.code}})
    return FAILED
