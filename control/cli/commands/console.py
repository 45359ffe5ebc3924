"""`takeback console`: start the web console, and manage its users."""

import sys
from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import command, not_empty

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command(
    "console",
    "takeback console",
    "takeback console --add-user dana --read-only",
    "takeback console --trace-url 'http://localhost:16686/trace/{traceId}'",
    "takeback console --serve --port 8234 --public-url https://takeback.example.com",
)
@click.option("--add-user", metavar="NAME", callback=not_empty, help="Give this person access, and print their link.")
@click.option("--read-only", is_flag=True, help="With --add-user: the person may look, but not act.")
@click.option("--remove-user", metavar="NAME", callback=not_empty, help="End this person's access.")
@click.option("--serve", is_flag=True, help="Run in the foreground, as under a service manager.")
@click.option("--host", metavar="ADDRESS", callback=not_empty, help="The address to listen on. By default, 127.0.0.1.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The port to listen on. By default, a free one, which is then reused.",
)
@click.option("--public-url", metavar="URL", help="The address at which users reach it through a proxy.")
@click.option("--trace-url", metavar="URL", help="Link runs to your trace viewer. Put {traceId} where the id goes.")
@click.option("--temporal-ui", metavar="URL", help="Link runs to this Temporal web UI.")
@click.option(
    "--user-header",
    metavar="NAME",
    callback=not_empty,
    help="The header in which a sign-on proxy sends the user's name.",
)
@click.option(
    "--groups-header",
    metavar="NAME",
    callback=not_empty,
    help="The header in which a sign-on proxy sends the user's groups.",
)
@click.option(
    "--operator-group",
    "operator_groups",
    metavar="NAME",
    multiple=True,
    help="A group whose members may act. Others may only look. May be repeated.",
)
async def console(
    session: "Session", add_user: str | None, read_only: bool, remove_user: str | None, serve: bool, **settings: Any
) -> None:
    """Open the web console.

    The console runs in the background until `takeback down`, and remembers the settings that you last gave it.
    Anyone who has the printed link can act in your name.
    """
    from takeback.control.console.daemon import ConsoleDaemon
    from takeback.control.console.settings import PROXY_SECRET_VARIABLE
    from takeback.control.console.tokens import ConsoleUsers, secret_from

    if read_only and not add_user:
        raise click.UsageError("--read-only needs --add-user.")
    if sum(map(bool, (add_user, remove_user, serve))) > 1:
        raise click.UsageError("Give only one of --add-user, --remove-user and --serve.")
    given = {name: list(it) if isinstance(it, tuple) else it for name, it in settings.items() if it not in (None, ())}
    if remove_user and given:
        raise click.UsageError("--remove-user changes no settings. Give them in a command of their own.")
    screen = session.screen
    users = ConsoleUsers(session.home)
    if given.get("operator_groups") and not secret_from(PROXY_SECRET_VARIABLE):
        screen.warn(f"--operator-group has no effect without {PROXY_SECRET_VARIABLE}.")
    if serve:
        return await _serve(session, given)
    if remove_user:
        users.remove(remove_user)
        screen.result({"removed": remove_user})
        return screen.line(f"The link of {remove_user} no longer works.")
    console_daemon = ConsoleDaemon(session.services)
    only_needs_a_link = add_user and console_daemon.is_served_in_foreground
    if given or not only_needs_a_link:
        await session.services.ensure()
        await console_daemon.ensure(given)
    url = console_daemon.link(add_user and users.add(add_user, "viewer" if read_only else "operator"))
    screen.result({"url": url})
    screen.line(url)
    _warn_if_exposed(session, console_daemon.settings.host, url)
    if not (add_user or screen.as_json) and sys.stdout.isatty():
        _open_in_browser(url)


async def _serve(session: "Session", given: dict[str, Any]) -> None:
    import os

    from takeback.control.console import server
    from takeback.control.console.connection import OperatorConnection
    from takeback.control.console.daemon import ConsoleDaemon
    from takeback.control.console.settings import ConsoleSettings
    from takeback.control.console.tokens import ConsoleUsers

    services = session.services
    settings = ConsoleSettings(**given)
    console_daemon = ConsoleDaemon(services)
    ConsoleUsers(session.home).owners_token()
    console_daemon.stop_for_foreground()
    sock = server.listen(settings, console_daemon.daemon.facts.get("port"))
    port = sock.getsockname()[1]
    address = settings.address(port)

    def announce(ui_port: int | None) -> None:
        console_daemon.register_foreground(settings, port, ui_port)
        # This goes to a service's log, which is no place for a token.
        session.screen.result({"url": address, "port": port, "pid": os.getpid()})
        session.screen.line(f"Serving the console at {address}. `takeback console --add-user NAME` prints a link.")
        _warn_if_exposed(session, settings.host, address)

    connection = OperatorConnection(services, starts_worker=services.target.embedded)
    await server.serve(connection, settings, sock, console_daemon.daemon.facts.get("uiPort"), announce)


def _warn_if_exposed(session: "Session", host: str, url: str) -> None:
    if host not in ("127.0.0.1", "::1", "localhost") and url.startswith("http:"):
        session.screen.warn("Tokens cross the network in the clear. Put a proxy with TLS in front of the console.")


def _open_in_browser(url: str) -> None:
    """Open a link by way of a private file, because every user of the machine can read a browser's command line."""
    import html
    import os
    import webbrowser

    from takeback.store.home import Home
    from takeback.store.system.atomic_files import write_file

    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        page = Home.locate().services / "open-console.html"
        write_file(page, f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">'.encode(), durable=False)
        webbrowser.open(page.as_uri())
