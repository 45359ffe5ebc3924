"""The embedded Temporal server: the real one, on a SQLite file and a loopback port of this home's own."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.service import RPCError

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.worker.connection.settings import DEFAULT_NAMESPACE, ServerTarget
from takeback.worker.daemons import Daemon, end_process
from takeback.worker.embedded.ports import free_port
from takeback.worker.embedded.service_environment import for_the_server
from takeback.worker.isolation import LOOPBACK, UI_SOCKET
from takeback.worker.isolation.server_key import ServerKey

if TYPE_CHECKING:
    from takeback.worker.embedded.program_choice import ProgramChoice
    from takeback.worker.isolation.choice import Protection

START_TIMEOUT = 60.0
CLOSED_RUNS_KEPT = timedelta(days=30)
_ATTRIBUTES = {names.STATE_ATTRIBUTE: "Keyword", names.NEEDS_PERSON_ATTRIBUTE: "Bool"}
# The defaults are made for a cluster, and cost a single machine several times the latency.
_TUNING = (
    "history.transferProcessorMaxPollRPS=1000",
    "history.timerProcessorMaxPollRPS=1000",
    "history.visibilityProcessorMaxPollRPS=1000",
    "system.enableActivityEagerExecution=true",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "system.forceSearchAttributesCacheRefreshOnRead=false",  # `start-dev` would read its database again at each use.
)
_NOTHING_FOR_BROWSERS = ("--headless", "--dynamic-config-value", 'frontend.httpAllowedHosts=["none.invalid"]')


class EmbeddedServer:
    def __init__(self, home: Home) -> None:
        self.daemon = Daemon(home.services / "server.json")
        self.database = home.services / "temporal.db"
        self.ui_socket = home.services / UI_SOCKET
        self._home = home

    @property
    def target(self) -> ServerTarget:
        address = f"{LOOPBACK}:{self.daemon.facts.get('port', 0)}"
        return ServerTarget(address, embedded=True, server_key=ServerKey.of(self._home))

    def has_had(self, address: str) -> bool:
        """Whether this server is or was at the address.

        One that it has lost counts too: whoever took that port must not be taken for the user's cluster.
        """
        return address in (f"{host}:{port}" for host in (LOOPBACK, "localhost") for port in self._ports)

    @property
    def _ports(self) -> list[int]:
        facts = self.daemon.facts
        return [*facts.get("formerPorts", []), *([facts["port"]] if "port" in facts else [])]

    @property
    def protection(self) -> "Protection | None":
        """How the server is protected. None if release 0.3 or an earlier one started it: anybody can use that one."""
        return self.daemon.facts.get("protection")

    @property
    def has_ui(self) -> bool:
        return self.protection not in (None, "key")

    @property
    def is_ready(self) -> bool:
        return bool(self.daemon.pid and self.daemon.facts.get("ready") and self.protection)

    @property
    def programs(self) -> "ProgramChoice":
        from takeback.worker.embedded.program_choice import ProgramChoice

        return ProgramChoice(self.database)

    def spawn(self, say: Callable[[str], None]) -> None:
        """Start the server, on its last port if that is free, so that whoever knows the address finds it again."""
        from takeback.worker.isolation.choice import best_protection

        program = self.programs.choose(say)
        protection = best_protection()
        last = self.daemon.facts
        end_process(last.get("proxy"))  # It has the port for a moment after its server has gone.
        port = free_port(last.get("port"))
        command = [program, "server", "start-dev", "--ip", LOOPBACK, "--log-level", "error"]
        command += ["--db-filename", str(self.database), "--sqlite-pragma", "journal_mode=WAL"]
        for name, kind in _ATTRIBUTES.items():
            command += ["--search-attribute", f"{name}={kind}"]
        for setting in _TUNING:
            command += ["--dynamic-config-value", setting]
        environment = for_the_server()
        facts = {"port": port, "protection": protection, "formerPorts": [each for each in self._ports if each != port]}
        if protection == "key":
            ServerKey.make(self._home)
            command += ["--port", str(port), *_NOTHING_FOR_BROWSERS]
            self.daemon.start(command, environment, command=command, **facts)
            return
        private_port = free_port(None, taken=[port])
        private_ui_port = free_port(None, taken=[port, private_port])
        command += ["--port", str(private_port), "--ui-port", str(private_ui_port)]
        self.daemon.start(
            [sys.executable, "-P", "-m", "takeback.worker.isolation.proxy", str(self.daemon.record)],
            environment,
            command=command,
            privatePort=private_port,
            privateUiPort=private_ui_port,
            **facts,
        )

    async def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while self.daemon.pid and time.monotonic() < deadline:
            with suppress(TakebackError, RPCError):
                if await self._set_up() and (pid := self.daemon.pid):
                    self.daemon.note(ready=True)
                    self.programs.note_in_use(self.daemon.facts["command"][0], pid)
                    return
            await asyncio.sleep(0.05)
        self.daemon.stop()
        raise TakebackError("server_failed", f"The embedded Temporal server did not start: {self.daemon.last_error()}")

    async def _set_up(self) -> bool:
        client = await self.target.connect()
        request = ListSearchAttributesRequest(namespace=DEFAULT_NAMESPACE)
        if not _ATTRIBUTES.keys() <= set(
            (await client.operator_service.list_search_attributes(request)).custom_attributes
        ):
            return False
        await client.count_workflows(f"{names.NEEDS_PERSON_ATTRIBUTE} = true")  # Fails until caches have them too.
        update = UpdateNamespaceRequest(namespace=DEFAULT_NAMESPACE)
        update.config.workflow_execution_retention_ttl.FromTimedelta(CLOSED_RUNS_KEPT)
        await client.workflow_service.update_namespace(update)
        return True
