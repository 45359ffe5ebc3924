"""`takeback up` and `down`: start and stop the embedded server, the worker and the console."""

from typing import TYPE_CHECKING

from takeback.control.cli.options import command

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("up", "takeback up --json", "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 takeback up")
async def up(session: "Session") -> None:
    """Start the embedded server, the worker and the console.

    Those that are running already are left as they are. This prints their addresses.
    """
    from takeback.control.console.daemon import ConsoleDaemon
    from takeback.worker.observability import trace_settings

    services = session.services
    screen = session.screen
    async with session.connect(apply_tracing=True):
        target = services.target
    pids = {"server": services.server.daemon.pid if target.embedded else None, "worker": services.worker.pid}
    console = ConsoleDaemon(services)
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

    Runs are kept. A command that is running continues, and its run catches up when the services are back.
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
