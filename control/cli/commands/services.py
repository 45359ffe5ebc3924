"""The commands about this machine: `init`, `up`, `down` and `doctor`."""

import os
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError, explain
from takeback.control.cli.options import FAILED, command, not_empty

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


@command("init", "takeback init", "takeback init --agent claude", "takeback init --agent codex --remove")
@click.option("--agent", metavar="NAME", callback=not_empty, help="claude, codex, gemini or opencode.")
@click.option("--remove", is_flag=True, help="Take out what --agent has added.")
def init(session: "Session", agent: str | None, remove: bool) -> None:
    """Write a takeback.toml to edit, or set an agent up here.

    With --agent, it adds takeback's hooks and MCP server to your own, uncommitted settings for this
    project. Each conversation with that agent is then a run, with a checkpoint at each prompt.
    """
    from takeback.contract.policy.settings import POLICY_FILE

    if agent:
        return _set_up(session, agent, remove)
    if remove:
        raise click.UsageError("--remove needs --agent.")
    path = os.path.join(session.here, POLICY_FILE)
    created = not os.path.lexists(path)
    if created:
        with open(path, "x") as file:
            file.write(POLICY_TEMPLATE)
    session.screen.result({"path": path, "created": created})
    session.screen.line(
        f"Wrote {POLICY_FILE}." if created else f"{POLICY_FILE} is already there, and is left as it is."
    )


def _set_up(session: "Session", agent: str, remove: bool) -> None:
    from dataclasses import asdict
    from importlib.util import find_spec

    from takeback.contract.extras import how_to_add
    from takeback.contract.text import printable
    from takeback.control.interactive.install.installer import Installer

    report, screen = Installer(session.home, session.here, agent, remove).run(), session.screen
    if not remove and find_spec("mcp") is None:
        report.warnings.append(f"The hooks will work, but the MCP server needs an extra. {how_to_add('mcp')}")
    screen.result({"agent": agent, "removed": remove, **asdict(report)})
    for path in report.changed:
        screen.line(printable(f"{'Took takeback out of' if remove else 'Added takeback to'} {path}"))
    if not report.changed:
        screen.line(f"takeback is {'not' if remove else 'already'} in your settings for {agent} here.")
    for warning in report.warnings:
        screen.warn(printable(warning))
    for step in report.steps:
        screen.line(step)


@command("up", "takeback up --json", "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 takeback up")
async def up(session: "Session") -> None:
    """Start the server, the worker and the console, unless they are up."""
    from takeback.control.console.daemon import Background
    from takeback.worker.observability import trace_settings

    services, screen = session.services, session.screen
    async with session.connect(apply_tracing=True):
        target = services.target
    pids = {"server": services.server.daemon.pid if target.embedded else None, "worker": services.worker.pid}
    console = Background(services)
    await console.ensure({})
    link = console.link()
    ui = console.temporal_ui_link() if target.embedded else None
    screen.result(
        {"address": target.address, "namespace": target.namespace, "temporalUi": ui, "console": link, "pids": pids}
    )
    screen.line("Temporal     ", (target.address, "bold"), f" (namespace {target.namespace})")
    if ui:
        screen.line(f"Temporal UI  {ui}")
    screen.line(f"Console      {link}")
    screen.line(f"Worker       pid {pids['worker']}")
    screen.line(f"Traces       {trace_settings.describe(services.worker.facts.get('tracing', {}))}")
    if target.server_key:
        _explain_key(session, link)


def _explain_key(session: "Session", console_link: str) -> None:
    import shlex

    from takeback.contract.names import HOME_VARIABLE
    from takeback.worker.isolation.server_key import ServerKey

    address, _, token = console_link.partition("#token=")
    home = shlex.quote(str(session.home.path))
    for line in (
        f"Key          {ServerKey.path_in(session.home)}",
        "Other users can reach this server, so it holds only what that key has encrypted, and ignores the rest.",
        f"Give RecoveryPlugin to each client of your own. It finds the key where {HOME_VARIABLE} is {home}.",
        "For Temporal's own command, put the run's id in place of RUN:",
        f"  export TEMPORAL_CODEC_AUTH='Bearer {token}' TEMPORAL_CODEC_ENDPOINT={address}api/codec/RUN",
        f"  temporal workflow signal --address {session.services.target.address} -w RUN --name recovery.undo "
        """--input '{"by": "me"}'""",
    ):
        session.screen.note(line)


@command("down", "takeback down")
def down(session: "Session") -> None:
    """Stop the embedded server, the worker and the console.

    Runs are kept. A command that is running goes on, and its run catches up later.
    """
    from takeback.control.console.daemon import stop_all
    from takeback.worker.daemons import Daemon

    stop_all(session.home)  # First, because a page that is open has it bring the others back.
    for record in session.home.services.glob("hooks-*.json"):
        Daemon(record).stop()  # The next hook starts its listener again.
    stopped = session.services.down()
    session.screen.result({"stopped": stopped})
    names = " and the ".join(name for name, pid in stopped.items() if pid)
    session.screen.line(f"Stopped the {names}." if names else "Nothing was running.")


@command("doctor", "takeback doctor")
async def doctor(session: "Session") -> int:
    """Check the store, the policy, Temporal and the worker."""
    from takeback.control.cli.commands.doctor_checks import CHECKS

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
