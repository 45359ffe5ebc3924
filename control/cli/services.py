"""The commands about this machine: `init`, `up`, `down`, `worker` and `doctor`."""

import os
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError, explain
from takeback.control.cli.options import FAILED, command

if TYPE_CHECKING:
    from takeback.control.cli.session import Session

POLICY_TEMPLATE = """\
# How takeback treats runs in this folder. These are the defaults.

[recovery]
max_retries = 2
on_failure = "escalate"  # or "rollback"
undo_window = "7d"

[workspace]
# Gitignore patterns for what needs no protection. All else is protected, even what git ignores.
ignore = []
"""


@command("init", "takeback init")
def init(session: "Session") -> None:
    """Write a takeback.toml with the defaults, to edit."""
    from takeback.contract.settings import POLICY_FILE

    path = os.path.join(session.here, POLICY_FILE)
    created = not os.path.lexists(path)
    if created:
        with open(path, "x") as file:
            file.write(POLICY_TEMPLATE)
    session.screen.result({"path": path, "created": created})
    session.screen.line(
        f"Wrote {POLICY_FILE}." if created else f"{POLICY_FILE} is already there, and is left as it is."
    )


@command("up", "takeback up --json", "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 takeback up")
async def up(session: "Session") -> None:
    """Start the server and the worker, if they are not running."""
    from takeback.worker import trace_settings

    services, screen = session.services, session.screen
    async with session.connect(apply_tracing=True):
        target = services.target
    ui = services.server.ui if target.embedded else None
    pids = {"server": services.server.daemon.pid if target.embedded else None, "worker": services.worker.pid}
    screen.result(
        {"address": target.address, "namespace": target.namespace, "temporalUi": ui, "console": None, "pids": pids}
    )
    screen.line("Temporal     ", (target.address, "bold"), f" (namespace {target.namespace})")
    if ui:
        screen.line(f"Temporal UI  {ui}")
    screen.line(f"Worker       pid {pids['worker']}")
    screen.line(f"Traces       {trace_settings.describe(services.worker.facts.get('tracing', {}))}")


@command("down", "takeback down")
def down(session: "Session") -> None:
    """Stop the embedded server and the worker.

    Runs are kept. A command that is running goes on, and its run catches up later.
    """
    stopped = session.services.down()
    session.screen.result({"stopped": stopped})
    names = " and the ".join(name for name, pid in stopped.items() if pid)
    session.screen.line(f"Stopped the {names}." if names else "Nothing was running.")


@command("worker", "takeback worker --address temporal.example.com:7233")
async def worker(session: "Session") -> None:
    """Run this machine's worker in the foreground.

    It takes the place of the one in the background, for a service manager to watch.
    """
    from takeback.worker.serve import serve_in_foreground

    services = session.services

    def announce() -> None:
        queue = session.home.task_queue
        session.screen.result({"address": services.target.address, "taskQueue": queue, "pid": os.getpid()})
        session.screen.line(f"Serving task queue {queue} of {services.target}. Ctrl-C stops the worker, but no run.")

    await serve_in_foreground(services, announce)


@command("doctor", "takeback doctor")
async def doctor(session: "Session") -> int:
    """Check the store, the policy, Temporal and the worker."""
    from takeback.control.cli.checks import CHECKS

    results = []
    for name, check in CHECKS.items():
        try:
            level, detail = await check(session)
        except (TakebackError, OSError) as error:
            level, detail = "failed", explain(error).reason
        results.append({"name": name, "status": level, "detail": detail})
        style = {"ok": "green", "warning": "yellow", "failed": "bold red"}[level]
        session.screen.line((f"{level:<8}", style), (f"{name:<10}", "bold"), detail)
    ok = all(result["status"] != "failed" for result in results)
    session.screen.result({"ok": ok, "checks": results})
    return 0 if ok else FAILED
