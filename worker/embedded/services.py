"""Bringing up whatever a command needs and is not running: the embedded server, and this home's worker."""

import asyncio
import hashlib
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress

from takeback import __version__
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.policy_files import load_store_settings
from takeback.store.runs import saved_state
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.polling import wait_until_async
from takeback.store.system.process_id import own_id
from takeback.worker.connection.encryption import check_namespace
from takeback.worker.connection.keys import Keys, absolute_file
from takeback.worker.connection.settings import DEFAULT_NAMESPACE, ServerTarget
from takeback.worker.daemons import Daemon
from takeback.worker.embedded.server import START_TIMEOUT, EmbeddedServer
from takeback.worker.embedded.service_environment import FOR_A_SHARED_STORE, FOR_A_WORKER, inherited
from takeback.worker.observability import trace_settings

_SERVER_TRIES = 3


class Services:
    """A home's embedded server and worker, or its worker for the user's own cluster."""

    def __init__(self, home: Home, flags: Mapping[str, str], say: Callable[[str], None]) -> None:
        self.home, self._say = home, say
        self.server = EmbeddedServer(home)
        configured = ServerTarget.configured(flags)
        # The embedded server's address may have been exported, for Temporal's own CLI.
        is_own = configured and configured.namespace == DEFAULT_NAMESPACE and self.server.has_had(configured.address)
        self._external = None if is_own else configured
        name = "worker"
        if self._external:
            name += (
                "-" + hashlib.sha256(f"{self._external.address}/{self._external.namespace}".encode()).hexdigest()[:8]
            )
        self.worker = Daemon(home.services / f"{name}.json")
        self._key_record = home.services / f"key-of-{name}.json"

    @property
    def target(self) -> ServerTarget:
        return self._external or self.server.target

    @property
    def is_external(self) -> bool:
        return self._external is not None

    @property
    def has_history(self) -> bool:
        """Whether there can be any run to ask about. One with a saved state outlives the server's database."""
        saved_states = self.home.path.glob(f"store/runs/*/{saved_state.FILE_NAME}")
        return self._external is not None or self.server.database.exists() or any(saved_states)

    async def ensure(self, worker: bool = True, apply_tracing: bool = False) -> None:
        """Start the server and the worker if need be. Callers at the same time start one of each between them."""
        self._check_keys()
        if self._server_is_up and not (worker and self._worker_needs_start(apply_tracing)):
            return
        if self._external:
            await self._external.connect()
        async with self._locked():
            if not self._server_is_up:
                await self._start_server()
            if worker and self._worker_needs_start(apply_tracing):
                await self._start_worker(apply_tracing)

    async def become_the_worker(self, grace: float = 0) -> None:
        """Put this process on record in place of the worker in the background."""
        await self.ensure(worker=False)
        async with self._locked():
            if self.worker.pid and self.worker.facts.get("foreground"):
                raise TakebackError("worker_running", f"This home's worker is already running (pid {self.worker.pid}).")
            facts = self._worker_facts(trace_settings.settings_in(os.environ)) | await self._commit_to_keys()
            await asyncio.to_thread(self.worker.stop)
            self.worker.note(process=own_id(), foreground=True, grace=grace, **facts)

    def down(self) -> dict[str, int | None]:
        """Stop the server and every worker of this home, and say which were running."""
        with locked(self.home.services / "services.lock"):
            workers = [Daemon(record) for record in self.home.services.glob("worker*.json")]
            stopped = [worker.stop() for worker in workers]
            for worker in workers:
                worker.forget()
            return {"server": self.server.daemon.stop(), "worker": next(filter(None, stopped), None)}

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        with ExitStack() as lock:
            await asyncio.to_thread(lock.enter_context, locked(self.home.services / "services.lock"))
            yield

    def _worker_facts(self, tracing: Mapping[str, str]) -> dict[str, object]:
        target = self.target
        has_key = target.server_key is not None
        return {"address": target.address, "version": __version__, "tracing": dict(tracing), "serverKey": has_key}

    def _check_keys(self) -> None:
        """Raise if the key of this home's runs is not set.

        A worker without it would use up the attempts of activities that wait.
        """
        keys, in_use = Keys.configured(), (read_hint(self._key_record) or {}).get("key")
        if in_use and in_use not in keys.by_id:
            error = keys.lacking(in_use, "This home's runs are")
            raise TakebackError(error.code, f"{error.reason} If it is lost for good, delete {self._key_record}.")

    async def _commit_to_keys(self) -> dict[str, object]:
        """Check and record the keys, before a worker starts and the last one is stopped.

        Returns the facts for its record.
        """
        keys = Keys.configured()
        if self._external:
            await check_namespace(await self._external.connect(), keys)
        if keys.writing or self._key_record.exists():
            write_json(self._key_record, {"key": keys.writing})
        return {"keys": list(keys.by_id), "writingKey": keys.writing}

    def _worker_has_keys(self, apply: bool) -> bool:
        """Whether the worker can stay as to its keys.

        It gets one that it lacks at once, and other changes from `up` and `run`.
        """
        keys, facts = Keys.configured(), self.worker.facts
        its_own = facts.get("keys", [])
        lacks_writing_key = keys.writing and keys.writing not in its_own
        if facts.get("foreground") and lacks_writing_key:
            reason = f"This home's worker (pid {self.worker.pid}) lacks the key {keys.writing}. Restart it with it."
            raise TakebackError("wrong_key", reason)
        if apply and keys.by_id:
            return (list(keys.by_id), keys.writing) == (its_own, facts.get("writingKey"))
        return keys.by_id.keys() <= set(its_own)

    @property
    def _server_is_up(self) -> bool:
        return self._external is not None or self.server.is_ready

    def _worker_needs_start(self, apply_tracing: bool) -> bool:
        facts = self.worker.facts
        if not self.worker.pid:
            return True
        lacks_server_key = self.target.server_key and not facts.get("serverKey")
        if facts.get("foreground") and lacks_server_key:
            reason = f"This home's worker (pid {self.worker.pid}) was started without the server's key. Restart it."
            raise TakebackError("wrong_key", reason)
        wanted = self._worker_facts(self._tracing(apply_tracing))
        # One whose installation has been removed can no longer start a supervisor.
        usable = facts.get("ready") and os.path.exists(facts["python"]) and wanted.items() <= facts.items()
        usable = self._worker_has_keys(apply_tracing) and usable
        return not (usable or facts.get("foreground"))

    def _tracing(self, apply: bool) -> dict[str, str]:
        """The tracing settings for the worker.

        It keeps its own until `up` or `run` is given others, or until `down`.
        """
        given, kept = trace_settings.settings_in(os.environ), self.worker.facts.get("tracing", {})
        return dict(given or kept) if apply else dict(kept or ({} if self.worker.pid else given))

    async def _start_server(self) -> None:
        if self.server.daemon.pid and not self.server.protection:
            await asyncio.to_thread(self._stop_earlier_release)
        for tries_left in reversed(range(_SERVER_TRIES)):
            if not self.server.daemon.pid:
                self.server.spawn(self._say)
            try:
                return await self.server.wait_until_ready()
            except TakebackError as error:
                # Another program may have taken a port between the check and the start.
                if not tries_left or "address already in use" not in error.reason:
                    raise

    def _stop_earlier_release(self) -> None:
        """Stop an earlier release's services. Its server is open to everyone, and its console shows too much."""
        console = Daemon(self.home.services / "console.json")
        if console.pid and not console.facts.get("foreground"):
            self._say("Stopping the console of an earlier release. `takeback up` starts the new one.")
        for daemon in (console, self.worker, self.server.daemon):
            if not daemon.facts.get("foreground"):
                daemon.stop()

    def environment(self) -> dict[str, str]:
        """The environment for the worker, and for a service that may start one."""
        patterns = FOR_A_WORKER
        with suppress(TakebackError):  # The worker says what is wrong with the settings.
            if self._external and load_store_settings().url:
                patterns += FOR_A_SHARED_STORE
        own = {names.HOME_VARIABLE: str(self.home.path), **absolute_file(os.environ)}
        return inherited(*patterns) | self.target.environment() | own

    async def _start_worker(self, apply_tracing: bool) -> None:
        tracing = self._tracing(apply_tracing)
        facts = self._worker_facts(tracing) | await self._commit_to_keys()
        await asyncio.to_thread(self.worker.stop)
        command = [sys.executable, "-P", "-m", "takeback.worker.serve"]
        self.worker.start(command, self.environment() | tracing, python=sys.executable, **facts)
        await wait_until_async(lambda: self.worker.facts.get("ready") or not self.worker.pid, START_TIMEOUT)
        if not self.worker.facts.get("ready"):
            raise TakebackError("worker_failed", f"The worker did not start: {self.worker.last_error()}")
