"""The operator client: everything that a person can ask of a run, over Temporal alone."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
    WorkflowUpdateStage,
)
from temporalio.common import QueryRejectCondition
from temporalio.service import RPCError, RPCStatusCode

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, printable

Json = dict[str, Any]
T = TypeVar("T")

_CALL_TIMEOUT = timedelta(seconds=10)
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.INTERNAL,
)
_CLOSED = "The run is closed. Its work is kept, and cannot be undone."


class Operator:
    """Results are the JSON of the contract. Every failure and refusal is a `TakebackError`.

    A server or worker that is away is waited for, up to `patience` seconds a call.
    """

    def __init__(self, client: Client, *, patience: float = 30.0) -> None:
        self._client, self._patience = client, patience

    async def status(self, run_id: str) -> Json:
        handle = self._client.get_workflow_handle(run_id)
        open_only = QueryRejectCondition.NOT_OPEN
        try:
            status: Json = await self._call(
                run_id, lambda: handle.query(names.STATUS_QUERY, reject_condition=open_only, rpc_timeout=_CALL_TIMEOUT)
            )
            return status
        except WorkflowQueryRejectedError as rejected:
            status = dict(await self._query(run_id, names.STATUS_QUERY))
            if rejected.status == WorkflowExecutionStatus.CONTINUED_AS_NEW:
                return status
            # A run that was terminated never learned of it.
            return {**status, "closed": True, "needsPerson": False, "pending": None, "can": [], "undoUntil": None}

    async def events(self, run_id: str, after: str | int | None = None) -> list[Json]:
        """The events that the run retains, after an event's id or a number of events."""
        events: list[Json] = []
        while page := await self._query(run_id, names.EVENTS_QUERY, {"after": after}):
            events += page
            after = page[-1]["id"]
        return events

    async def request(self, run_id: str, command: names.Command, fields: Json | None = None) -> Json:
        """Send a command with the fields of its signal. Returns `{accepted, code, reason, eventId}`."""
        # With an id, sending it again after a lost connection cannot make it happen twice.
        payload = {"requestId": os.urandom(12).hex(), **(fields or {})}
        handle = self._client.get_workflow_handle(run_id)

        async def send() -> Json:
            accepted = WorkflowUpdateStage.ACCEPTED
            update = await handle.start_update(
                names.handler(command), payload, wait_for_stage=accepted, rpc_timeout=_CALL_TIMEOUT
            )
            reply: Json = await update.result()
            return reply

        try:
            reply = await self._call(run_id, send)
        except (TakebackError, WorkflowUpdateFailedError) as error:
            if isinstance(error, TakebackError) and error.code != "unknown_run":
                unsure = " The request may still have arrived: look at the run's status."
                raise TakebackError(error.code, error.reason.removesuffix(".") + "." + unsure) from None
            await self.status(run_id)
            raise TakebackError("closed", _CLOSED) from None
        if not reply["accepted"]:
            raise TakebackError(reply["code"], reply["reason"], (await self.status(run_id))["can"])
        return reply

    async def outcome(self, run_id: str, event_id: str) -> Json:
        """Wait for the event that answers a request's."""
        after = event_id
        async for _ in polling():
            closed = (await self.status(run_id))["closed"]
            events = await self.events(run_id, after)
            if found := next((event for event in events if event.get("correlationId") == event_id), None):
                return found
            if closed:
                break
            after = events[-1]["id"] if events else after
        raise TakebackError("closed", "The run ended before it confirmed the request.")

    async def runs(
        self, query: str | None = None, *, needs_person: bool = False, limit: int | None = None
    ) -> list[Json]:
        """Newest first. This reads Temporal's visibility store, and needs no worker."""
        clauses = [f"WorkflowType = '{names.RUN_WORKFLOW}'"]
        clauses.append("ExecutionStatus = 'Running'" if needs_person else "ExecutionStatus != 'ContinuedAsNew'")
        if query:
            clauses.append(f"({query})")

        async def listing() -> list[Json]:
            found: list[Json] = []
            async for execution in self._client.list_workflows(" AND ".join(clauses), rpc_timeout=_CALL_TIMEOUT):
                memo = await execution.memo()
                closed = execution.status != WorkflowExecutionStatus.RUNNING
                run = {
                    "runId": execution.id,
                    "state": memo.get(names.STATE_ATTRIBUTE),
                    "needsPerson": bool(memo.get(names.NEEDS_PERSON_ATTRIBUTE)) and not closed,
                    "agent": {"status": memo.get(names.AGENT_MEMO)},
                    "closed": closed,
                    "label": memo.get(names.LABEL_MEMO),
                    "workspace": memo.get(names.WORKSPACE_MEMO),
                    "startedAt": execution.start_time.isoformat(),
                }
                if run["needsPerson"] or not needs_person:
                    found.append(run)
                if len(found) == limit:
                    break
            return sorted(found, key=lambda run: run["startedAt"], reverse=True)

        return await self._call(None, listing)

    async def _query(self, run_id: str, name: str, *arguments: Json) -> Any:
        handle = self._client.get_workflow_handle(run_id)
        return await self._call(run_id, lambda: handle.query(name, args=arguments, rpc_timeout=_CALL_TIMEOUT))

    async def _call(self, run_id: str | None, call: Callable[[], Awaitable[T]]) -> T:
        failing_since = None
        while True:
            started = time.monotonic()
            try:
                return await call()
            except WorkflowQueryFailedError as error:
                reason = f"{run_id} does not answer as a takeback run: {error.message}"
                raise TakebackError("not_a_run", clean(reason)) from None
            except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
                if isinstance(error, RPCError) and error.status not in _PASSING:
                    raise self._explain(run_id, error) from None
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                # A long wait that was cut off starts the count only now.
                failing_since = failing_since or max(started, time.monotonic() - _CALL_TIMEOUT.total_seconds())
                if time.monotonic() - failing_since > self._patience:
                    raise self._explain(run_id, error) from None
            await asyncio.sleep(0.2)

    def _where(self) -> str:
        return f"Temporal at {self._client.service_client.config.target_host} (namespace {self._client.namespace})"

    def _explain(self, run_id: str | None, error: Exception) -> TakebackError:
        status = error.status if isinstance(error, RPCError) else RPCStatusCode.DEADLINE_EXCEEDED
        said = clean(str(error), 300)
        if status == RPCStatusCode.NOT_FOUND and run_id and "amespace" not in said:
            return TakebackError("unknown_run", printable(f"There is no run {run_id} in {self._where()}."))
        if status == RPCStatusCode.INVALID_ARGUMENT:
            return TakebackError("bad_query" if run_id is None else "invalid", f"{self._where()} refused it: {said}")
        if status in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.FAILED_PRECONDITION):
            reason = f"No answer from {self._where()}. Is the worker of this run up? ({said})"
            return TakebackError("no_worker", reason)
        return TakebackError("unreachable", f"Cannot use {self._where()}: {said}")


async def polling(slowest: float = 0.25) -> AsyncIterator[None]:
    """Quickly at first, because most things are."""
    started = time.monotonic()
    while True:
        yield
        await asyncio.sleep(min(slowest, 0.005 + (time.monotonic() - started) / 10))
