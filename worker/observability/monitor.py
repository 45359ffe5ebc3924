"""A worker's HTTP port: `/healthz`, `/readyz` and `/metrics`."""

import asyncio
import json
import logging
import socket
import socketserver
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler
from typing import Generic, TypeVar

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, printable
from takeback.worker.observability.metrics import EventCounters
from takeback.worker.observability.run_counts import RunCounts

T = TypeVar("T")
Check = Callable[[], Awaitable[object]]
Response = tuple[int, str, bytes]

_CHECK_TIMEOUT = 3.0
_COUNT_TIMEOUT = 5.0
_COUNT_MAX_AGE = 60.0
_REQUEST_TIMEOUT = 9.0
_LEAST_PAUSE = 1.0


def parse_address(text: str) -> tuple[str, int]:
    """Split HOST:PORT. A bare port is on loopback."""
    host, _, port = text.rpartition(":")
    is_number = port.isascii() and port.isdigit() and len(port) < 6
    if not (is_number and 0 < int(port) < 65536) or "/" in host:
        raise TakebackError("bad_address", printable(f"{text!r} is no address to listen on. Give PORT or HOST:PORT."))
    return host.strip("[]") or "127.0.0.1", int(port)


class _SharedTask(Generic[T]):
    """Work that is done once for all who ask meanwhile, so that neither a flood nor a hang piles it up."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._work = work
        self._again_at = 0.0
        self._task: asyncio.Task[T] | None = None

    async def result(self, timeout: float) -> T:
        if self._task is None or (self._task.done() and time.monotonic() >= self._again_at):
            self._task = asyncio.create_task(self._timed())
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.wait_for(asyncio.shield(self._task), timeout)

    async def _timed(self) -> T:
        try:
            return await self._work()
        finally:
            self._again_at = time.monotonic() + _LEAST_PAUSE


class Monitor:
    def __init__(self, address: str) -> None:
        self._address = parse_address(address)
        self._registry = CollectorRegistry()
        self.counters = EventCounters(self._registry)
        self._server: socketserver.TCPServer | None = None
        self._checks: dict[str, _SharedTask[object]] = {}
        self._phase: Callable[[], str] = lambda: "starting"
        self._counting: _SharedTask[None] | None = None
        self._counted = (RunCounts(), float("-inf"))
        self._problems: dict[str, str] = {}

    def listen(self) -> None:
        """Open the port. Responses come from the running loop, so a worker whose loop is stuck is not healthy."""
        loop, answer = asyncio.get_running_loop(), self._answer

        class Handler(BaseHTTPRequestHandler):
            timeout = _REQUEST_TIMEOUT

            def do_GET(self) -> None:
                try:
                    asked = asyncio.run_coroutine_threadsafe(answer(self.path.partition("?")[0]), loop)
                    status, kind, body = asked.result(_REQUEST_TIMEOUT)
                except TimeoutError:
                    status, kind, body = _json(503, {"ok": False})
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        class Server(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in self._address[0] else socket.AF_INET
            allow_reuse_address = daemon_threads = True

            def handle_error(self, *_: object) -> None:
                logging.getLogger(__name__).debug("A request was not answered.", exc_info=True)

        try:
            self._server = Server(self._address, Handler)
        except (OSError, ValueError, TypeError) as error:
            reason = f"Cannot listen on {self._address[0]}:{self._address[1]}: {getattr(error, 'strerror', error)}."
            raise TakebackError("bad_address", printable(reason)) from None
        threading.Thread(target=self._server.serve_forever, args=(0.2,), name="monitor", daemon=True).start()

    def close(self) -> None:
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def follow(self, client: Client, phase: Callable[[], str], checks: Mapping[str, Check] = {}) -> None:
        """Set what readiness and the gauges are read from.

        `phase` says "ok" while the worker takes work. A check raises if what it looks at cannot be used.
        """

        async def temporal() -> None:
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=_CHECK_TIMEOUT))

        async def count() -> None:
            self._counted = (await RunCounts.read(client), time.monotonic())

        self._phase, self._counting = phase, _SharedTask(count)
        self._checks = {name: _SharedTask(check) for name, check in {"temporal": temporal, **checks}.items()}

    async def _answer(self, path: str) -> Response:
        if path == "/healthz":
            return _json(200, {"ok": True})
        if path == "/readyz":
            checks = await self._readiness()
            ok = set(checks.values()) == {"ok"}
            return _json(200 if ok else 503, {"ok": ok, "checks": checks})
        if path == "/metrics":
            checks, gauges = await asyncio.gather(self._readiness(), self._gauges())
            ready = GaugeMetricFamily("takeback_ready", "1 if this check of /readyz passes.", labels=["check"])
            for name, verdict in checks.items():
                ready.add_metric([name], verdict == "ok")
            return (
                200,
                CONTENT_TYPE_LATEST,
                generate_latest(self._registry) + generate_latest(_FixedCollector([ready, *gauges])),
            )
        return _json(404, {"ok": False, "paths": ["/healthz", "/readyz", "/metrics"]})

    async def _readiness(self) -> dict[str, str]:
        passed = await asyncio.gather(*(self._passes(*check) for check in self._checks.items()))
        verdicts = {name: "ok" if ok else "failed" for name, ok in zip(self._checks, passed, strict=False)}
        return {"worker": self._phase(), **verdicts}

    async def _passes(self, name: str, check: _SharedTask[object]) -> bool:
        try:
            await check.result(_CHECK_TIMEOUT)
        except Exception as error:
            self._log_problem(name, error)
            return False
        self._problems.pop(name, None)
        return True

    def _log_problem(self, name: str, error: Exception) -> None:
        """Log why a check fails, once. It stays out of the response, because anyone may ask at the port."""
        problem = clean(str(error), 300) or "no answer in time"
        if self._problems.get(name) != problem:
            self._problems[name] = problem
            logging.getLogger(__name__).warning("The check of %s fails: %s", name, problem)

    async def _gauges(self) -> list[Metric]:
        """The gauges of runs, or none at all rather than old ones, or zeros that would look like health."""
        if self._counting is None:
            return []
        try:
            with suppress(TimeoutError):  # A slow count serves the next scrape.
                await self._counting.result(_COUNT_TIMEOUT)
        except Exception as error:
            self._log_problem("visibility", error)
            return []
        counts, at = self._counted
        return counts.gauges() if time.monotonic() - at < _COUNT_MAX_AGE else []


class _FixedCollector:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)


def _json(status: int, body: object) -> Response:
    return status, "application/json", json.dumps(body).encode() + b"\n"
