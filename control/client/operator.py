"""`Operator`, the public client: it reads a run's status and events, sends requests, and lists runs."""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
    WorkflowUpdateStage,
)
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.finished_runs import ending_of, how_cut_off
from takeback.activities.workflow_lookup import CALL_TIMEOUT, FoundRun, find, handle_for_requests, looked_up_update_id
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import clean, printable
from takeback.control.client.later_workflows import LaterWorkflows
from takeback.control.client.request_redaction import OutgoingRequest
from takeback.control.client.unreadable_runs import is_readable, missing_codec, own_memo
from takeback.store.home import Home

T = TypeVar("T")

_PAGE = 250
_TRANSIENT = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.INTERNAL,
)
_NOT_YET = (names.MOVING, "TMPRL1101")
"""In the error of a query. The second is from a worker so starved of CPU that it took itself for deadlocked."""
_NOT_TAKEN = ("closed", names.STORE_UNREACHABLE)
"""After any other error, an earlier try may have queued the message, which then needs its text."""


class _BetweenWorkflows(Exception):
    """The run is between two workflows or histories."""


class Operator:
    """A client that reads runs and sends them requests.

    Results are the JSON of the contract. Every failure and refusal is a `TakebackError`.

    A server or worker that is away is waited for, up to `patience` seconds a call. A message's text is kept in the
    run's store if that is in `home`, which by default is the one that the command line uses.
    """

    def __init__(self, client: Client, *, patience: float = 30.0, home: str | Path | None = None) -> None:
        self._client = client
        self._patience = patience
        self._home = None if home is None else Home(Path(home).expanduser().resolve())

    async def status(self, run_id: str) -> Json:
        return (await self._call(run_id, lambda: self._find(run_id))).status

    async def rehearse(self, run_id: str, command: names.Command, fields: Json) -> Json:
        """Return the status, in which a workflow says what its code would do after that resume, retry or hand-back."""
        asked = {"rehearse": {"command": command, "fields": fields}}
        return (await self._call(run_id, lambda: self._find(run_id, asked))).status

    async def events(self, run_id: str, after: str | int | None = None) -> list[Json]:
        """Return the events that the run retains, after an event's id or a number of events."""
        return await self._call(run_id, lambda: self._events(run_id, after))

    async def _events(
        self, run_id: str, after: str | int | None, found: FoundRun | None = None, answer_to: str | None = None
    ) -> list[Json]:
        """With `answer_to`, it stops at the page that has the answer to that event."""
        found = found or await self._find(run_id)
        events: list[Json] = []
        while page := await found.query(names.EVENTS_QUERY, {"after": after}):
            events += page
            if answer_to and any(event.get("correlationId") == answer_to for event in page):
                break
            after = page[-1]["id"]
        return events

    async def request(self, run_id: str, command: names.Command, fields: Json | None = None) -> Json:
        """Send a command with the fields of its signal. Returns `{accepted, code, reason, eventId}`.

        A retry with no `ifFailure` is for the failure that the run has when this is called. An approve or a reject
        with no `action` is for the step that waits then.
        """
        # With an id, sending it again after a lost connection cannot make it happen twice.
        fields = {"requestId": os.urandom(12).hex(), **(fields or {})}
        outgoing = OutgoingRequest(command, fields, self._home, self._client.data_converter.payload_codec)
        called = datetime.now(UTC)

        async def send() -> Json:
            # Any workflow can have this id, and one that is no run must not get an update.
            found = await self._find(run_id, outgoing.status_query)
            if found.status.get("protected") is False:
                raise TakebackError("unprotected", found.status["notices"][0])
            if found.status["closed"]:
                raise TakebackError("closed", f"The run is closed. {names.CLOSING_NOTE}")
            payload = await outgoing.payload(found.status)
            is_bare_retry = command == "retry" and payload.get("ifFailure") is None
            if is_bare_retry and found.status.get("failureId"):
                payload["ifFailure"] = found.status["failureId"]
            if command in names.DECISIONS and payload.get("action") is None:
                waiting = found.status.get("approvals", ())
                payload.setdefault("ifWaiting", [e["id"] for e in waiting if not is_since(e["askedAt"], called)])
            handle = await handle_for_requests(self._client, found)
            try:
                update = await handle.start_update(
                    names.handler(command),
                    payload,
                    id=looked_up_update_id(),
                    wait_for_stage=WorkflowUpdateStage.ACCEPTED,
                    rpc_timeout=CALL_TIMEOUT,
                )
                reply: Json = await update.result()
            except (RPCError, WorkflowUpdateFailedError) as error:
                if isinstance(error, RPCError) and error.status != RPCStatusCode.NOT_FOUND:
                    raise
                raise _BetweenWorkflows from error  # Its workflow has just ended, and a keeper may have it now.
            if reply["code"] == names.MOVING:
                raise _BetweenWorkflows
            return reply

        try:
            reply = await self._call(run_id, send)
        except TakebackError as error:
            if error.code not in ("unreachable", "no_worker"):
                if error.code in _NOT_TAKEN:
                    outgoing.discard_text()
                raise
            unsure = " The request may still have arrived: look at the run's status."
            stop = "" if error.reason.endswith((".", "?")) else "."
            raise TakebackError(error.code, error.reason + stop + unsure) from None
        if not reply["accepted"]:
            outgoing.discard_text()
            raise TakebackError(reply["code"], reply["reason"], (await self.status(run_id))["can"])
        return reply

    async def outcome(self, run_id: str, event_id: str) -> Json:
        """Wait for the event that answers a request's."""

        async def read(after: str) -> tuple[bool, list[Json]]:
            found = await self._find(run_id)
            return found.status["closed"], await self._events(run_id, after, found, event_id)

        after = event_id
        async for _ in polling():
            closed, events = await self._call(run_id, partial(read, after))
            if found := next((event for event in events if event.get("correlationId") == event_id), None):
                return found
            if closed:
                break
            after = events[-1]["id"] if events else after
        raise TakebackError("closed", "The run ended before it confirmed the request.")

    async def runs(
        self,
        query: str | None = None,
        *,
        needs_person: bool = False,
        limit: int | None = None,
        unreadable: dict[str, TakebackError] | None = None,
    ) -> list[Json]:
        """List runs, newest first. This reads Temporal's visibility store, and needs no worker.

        A run that cannot be decoded raises, unless `unreadable` is given to gather the errors by workflow id.
        """
        clauses = [names.ALL_RUNS]
        clauses.append("ExecutionStatus = 'Running'" if needs_person else "ExecutionStatus != 'ContinuedAsNew'")
        if query:
            clauses.append(f"({_with_keepers(query)})")

        async def listing() -> list[Json]:
            found: list[Json] = []
            kept: set[str] = set()
            later = LaterWorkflows()
            pages = self._client.list_workflows(" AND ".join(clauses), page_size=_PAGE, rpc_timeout=CALL_TIMEOUT)
            while len(found) != limit and (pages.current_page is None or pages.next_page_token):
                await pages.fetch_next_page()
                page = [each for each in pages.current_page or () if await is_readable(each, unreadable)]
                await later.look_up(self._client, page)
                for execution in page:
                    run = await listed_run(execution, kept, later)
                    if run and (run["needsPerson"] or not needs_person) and len(found) != limit:
                        found.append(run)
            return sorted(found, key=lambda run: run["startedAt"], reverse=True)

        return await self._call(None, listing)

    async def _find(self, run_id: str, asked: Json | None = None) -> FoundRun:
        return await find(self._client, run_id, asked=asked)

    async def _state(self, run_id: str) -> Json:
        async def query() -> Any:
            return await (await self._find(run_id)).query(names.STATE_QUERY)

        state: Json = await self._call(run_id, query)
        if "packed" in state:
            from takeback.contract.plugin.carryover import decompress

            state = {**json.loads(decompress(state["packed"])), "entries": state.get("entries")}
        return state

    async def _call(self, run_id: str | None, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call to Temporal, retry it while its failure may pass, and turn any other into a `TakebackError`."""
        failing_since = None
        while True:
            started = time.monotonic()
            try:
                return await call()
            except KeyError as error:
                if cause := missing_codec(error):
                    raise cause from None
                raise
            except (WorkflowQueryFailedError, _BetweenWorkflows) as error:
                if isinstance(error, WorkflowQueryFailedError) and not any(map(error.message.count, _NOT_YET)):
                    if "encrypted" in error.message:
                        reason = f"A worker cannot read {run_id}. {error.message}"
                        raise TakebackError("wrong_key", clean(reason)) from None
                    reason = f"{run_id} does not answer as a takeback run: {error.message}"
                    raise TakebackError("not_a_run", clean(reason)) from None
                failing_since = failing_since or started
                if time.monotonic() - failing_since > self._patience:
                    raise TakebackError(
                        "no_worker", f"Run {run_id} has not reached its next workflow. Is its worker up?"
                    ) from None
            except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
                if isinstance(error, RPCError) and error.status not in _TRANSIENT:
                    raise self._explain(run_id, error) from None
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                # A long wait that was cut off starts the count only now.
                failing_since = failing_since or max(started, time.monotonic() - CALL_TIMEOUT.total_seconds())
                if time.monotonic() - failing_since > self._patience:
                    raise self._explain(run_id, error) from None
            await asyncio.sleep(0.2)

    def _where(self) -> str:
        return f"Temporal at {self._client.service_client.config.target_host} (namespace {self._client.namespace})"

    def _explain(self, run_id: str | None, error: Exception) -> TakebackError:
        status = error.status if isinstance(error, RPCError) else RPCStatusCode.DEADLINE_EXCEEDED
        said = clean(str(error), 300)
        is_unknown_run = status == RPCStatusCode.NOT_FOUND and run_id and "amespace" not in said
        if is_unknown_run:
            return TakebackError("unknown_run", printable(f"There is no run {run_id} in {self._where()}."))
        if status == RPCStatusCode.INVALID_ARGUMENT:
            return TakebackError("bad_query" if run_id is None else "invalid", f"{self._where()} refused it: {said}")
        if status in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.FAILED_PRECONDITION):
            reason = f"No answer from {self._where()}. Is the worker of this run up? ({said})"
            return TakebackError("no_worker", reason)
        return TakebackError("unreachable", f"Cannot use {self._where()}: {said}")


def _with_keepers(query: str) -> str:
    """Widen each condition on the Workflow ID to the keeper's id too, under which a run lives on after its workflow
    ends.
    """

    def either(match: re.Match[str]) -> str:
        return f"({match[0]} OR {match[1]}{names.KEEPER_PREFIX}{match[3]}{match[2]})"

    return re.sub(r"""(\bWorkflowId\s*(?:=|(?i:STARTS_WITH))\s*(['"]))([^'"]*)\2""", either, query)


def _is_replaced(execution: WorkflowExecution, kept: set[str]) -> bool:
    """Whether a later execution of the same run has been listed.

    A command's run outlives its terminated executions, and Temporal lists a deleted one as running for a while.
    """
    if execution.workflow_type != names.RUN_WORKFLOW:
        return False
    any_of_run = f"run {execution.id}"
    this_one = f"execution {execution.run_id}"
    may_be_stale = execution.status in (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.RUNNING)
    has_successor = any_of_run in kept and this_one not in kept
    if may_be_stale and has_successor:
        return True
    kept.update((any_of_run, this_one))
    return False


async def listed_run(execution: WorkflowExecution, kept: set[str], later: LaterWorkflows) -> Json | None:
    """Return an execution as a row of the list, or None if a keeper or a later execution stands for it.

    `kept` gathers what has been listed, newest first.
    """
    if _is_replaced(execution, kept):
        return None
    memo = await own_memo(execution)
    kept.add(memo.get(names.ORIGIN_MEMO, ""))
    if execution.workflow_type == names.KEEPER_WORKFLOW and names.ORIGIN_MEMO not in memo:
        return None  # It has found no run to keep.
    if memo.get(names.KEEPER_MEMO) or execution.run_id in kept or later.has_keeper(execution):
        return None
    is_plugin = execution.workflow_type != names.RUN_WORKFLOW
    closed = execution.status != WorkflowExecutionStatus.RUNNING
    run_id = memo.get(names.RUN_MEMO) or execution.id
    started = memo.get(names.STARTED_MEMO) or execution.start_time.isoformat()
    ending = await ending_of(execution)
    if undo_until := ending.get("undoUntil"):
        closed = datetime.fromisoformat(undo_until) <= datetime.now(UTC)
    if undo_until or how_cut_off(execution) or execution.workflow_type == names.KEEPER_WORKFLOW:
        run_id, origin = ending.get("origin") or (run_id, memo.get(names.ORIGIN_MEMO, execution.run_id))
        run_id = later.name_of(execution, run_id, origin, datetime.fromisoformat(started))
    return {
        "runId": run_id,
        "workflowId": execution.id,
        "way": "plugin" if is_plugin else "attached" if memo.get(names.ATTACHED_MEMO) else "supervised",
        "state": memo.get(names.STATE_ATTRIBUTE),
        "needsPerson": bool(memo.get(names.NEEDS_PERSON_ATTRIBUTE)) and not closed,
        # Release 0.3 did not say, and its state is the nearest thing.
        "failed": bool(memo.get(names.FAILED_MEMO, memo.get(names.STATE_ATTRIBUTE) == "escalated")),
        "notRedoneCount": memo.get(names.NOT_REDONE_MEMO) or 0,
        "agent": {"status": memo.get(names.AGENT_MEMO)},
        "closed": closed,
        "label": memo.get(names.LABEL_MEMO),
        "workspace": memo.get(names.WORKSPACE_MEMO),
        "startedAt": started,
    }


def is_since(at: str, started: datetime) -> bool:
    """Whether something happened while this call ran. A time in the future is from a clock that tells nothing."""
    return started < datetime.fromisoformat(at) <= datetime.now(UTC)


async def polling(slowest: float = 0.25, quickest: float = 0.005) -> AsyncIterator[None]:
    """Yield once for each poll, quickly at first and then less often."""
    started = time.monotonic()
    while True:
        yield
        await asyncio.sleep(min(slowest, quickest + (time.monotonic() - started) / 10))
