"""Running a home's console as a background process, beside its server and worker."""

import asyncio
import hashlib
import os
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from takeback import __version__
from takeback.contract.errors import TakebackError
from takeback.control.console.settings import PROXY_SECRET_VARIABLE, ConsoleSettings
from takeback.control.console.tokens import ConsoleUsers, owners_name, secret_from
from takeback.store.home import Home
from takeback.store.system.file_locks import locked
from takeback.store.system.polling import wait_until_async
from takeback.store.system.process_id import own_id
from takeback.worker.connection.keys import Keys
from takeback.worker.daemons import Daemon
from takeback.worker.embedded.home_deletion import exit_when_home_is_gone
from takeback.worker.embedded.server import START_TIMEOUT
from takeback.worker.embedded.service_environment import inherited
from takeback.worker.embedded.services import Services


class ConsoleDaemon:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._record = services.home.services / f"{services.worker.log.stem.replace('worker', 'console')}.json"
        self.daemon = Daemon(self._record)

    @property
    def settings(self) -> ConsoleSettings:
        return ConsoleSettings(**self.daemon.facts.get("settings", {}))

    def link(self, token: str | None = None) -> str:
        """Return the link that signs a user in.

        The token is in the fragment, which a browser sends to no server and no log.
        """
        address = self.settings.address(self.daemon.facts["port"])
        return f"{address}#token={token or ConsoleUsers(self._services.home).owners_token()}"

    def temporal_ui_link(self) -> str | None:
        """Return the owner's link to Temporal's UI, if that is served."""
        from takeback.control.console import temporal_ui

        port = self.daemon.facts.get("uiPort")
        digests = ConsoleUsers(self._services.home).operators_digests()
        return temporal_ui.link(port, digests[owners_name()]) if port and self._services.server.has_ui else None

    @property
    def is_served_in_foreground(self) -> bool:
        return bool(self.daemon.pid and self.daemon.facts.get("foreground"))

    def stop_for_foreground(self) -> None:
        self._refuse_if_in_foreground()
        self.daemon.stop()

    def register_foreground(self, settings: ConsoleSettings, port: int, ui_port: int | None) -> None:
        """Put this process on record in place of the console in the background."""
        self.daemon.note(process=own_id(), foreground=True, settings=asdict(settings), port=port, uiPort=ui_port)

    def _refuse_if_in_foreground(self) -> None:
        if self.is_served_in_foreground:
            raise TakebackError("console_running", f"This home's console is being served (pid {self.daemon.pid}).")

    async def ensure(self, given: dict[str, Any]) -> None:
        """Start the console, or restart it if its settings, secrets or release have changed.

        It keeps its settings until it is given others.
        """
        if self.is_served_in_foreground:
            return self._refuse_if_in_foreground() if given else None
        with ExitStack() as lock:
            await asyncio.to_thread(lock.enter_context, locked(self._record.with_suffix(".lock")))
            facts = self.daemon.facts
            # What a service was told, such as to listen to the network, is not for a console that starts unasked.
            kept = ConsoleSettings() if facts.get("foreground") else self.settings
            wanted = {"version": __version__, "settings": asdict(replace(kept, **given)), **_secrets_in_use()}
            is_usable = self.daemon.pid and facts.get("ready") and os.path.exists(facts["python"])
            if not (is_usable and wanted.items() <= facts.items()):
                await self._start(wanted)

    async def _start(self, wanted: dict[str, Any]) -> None:
        earlier = self.daemon.facts
        await asyncio.to_thread(self.daemon.stop)
        environment = self._services.environment() | inherited(PROXY_SECRET_VARIABLE)
        command = [sys.executable, "-P", "-m", __name__]
        ports = {name: earlier.get(name) for name in ("port", "uiPort")}
        self.daemon.start(command, environment, python=sys.executable, **ports, **wanted)
        await wait_until_async(lambda: self.daemon.facts.get("ready") or not self.daemon.pid, START_TIMEOUT)
        if not self.daemon.facts.get("ready"):
            self.daemon.note(settings={} if earlier.get("foreground") else earlier.get("settings", {}))
            raise TakebackError("console_failed", f"The console did not start: {self.daemon.last_error()}")


def _secrets_in_use() -> dict[str, Any]:
    """Return the ids of the configured secrets, so that a console which lacks one is restarted."""
    proxy = secret_from(PROXY_SECRET_VARIABLE)
    found = {"keys": list(Keys.configured().by_id), "proxy": proxy and hashlib.sha256(proxy.encode()).hexdigest()[:12]}
    return {name: value for name, value in found.items() if value}


def stop_all(home: Home) -> None:
    for record in home.services.glob("console*.json"):
        Daemon(record).stop()


async def _serve() -> None:
    from takeback.control.console.connection import OperatorConnection
    from takeback.control.console.server import listen, serve

    services = Services(Home.locate(), {}, print)
    own = ConsoleDaemon(services)
    exit_when_home_is_gone(services, own.daemon)
    sock = listen(own.settings, own.daemon.facts.get("port"))
    port = sock.getsockname()[1]

    def announce(ui_port: int | None) -> None:
        own.daemon.note(ready=True, port=port, uiPort=ui_port)

    await serve(OperatorConnection(services, True), own.settings, sock, own.daemon.facts.get("uiPort"), announce)
    os._exit(0)


if __name__ == "__main__":
    try:
        asyncio.run(_serve())
    except TakebackError as error:
        sys.exit(f"Error: {error.reason}")
