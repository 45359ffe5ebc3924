"""Listing and searching runs a page at a time, from Temporal's visibility store.

Those that need a person come first.
"""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime
from functools import cached_property

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.client.later_workflows import LaterWorkflows
from takeback.control.client.operator import listed_run
from takeback.control.client.unreadable_runs import is_readable

PAGE = 50
_SCANNED_AT_ONCE = 500
_OPEN = "ExecutionStatus = 'Running'"
_FLAGGED = f"{_OPEN} AND {names.NEEDS_PERSON_ATTRIBUTE} = true"
_UNFLAGGED = f"{_OPEN} AND {names.NEEDS_PERSON_ATTRIBUTE} IS NULL"
_CLOSED = "ExecutionStatus != 'Running' AND ExecutionStatus != 'ContinuedAsNew'"
_THE_OTHERS = {1: _OPEN, 2: _CLOSED}
"""The parts of the list after the first, which has those that need a person."""


@dataclass(frozen=True)
class _PagePosition:
    part: int = 0
    cursor: str = ""
    """Temporal's, in hex."""
    skip: int = 0

    @classmethod
    def read(cls, page: str) -> "_PagePosition":
        try:
            part, cursor, skip = json.loads(base64.urlsafe_b64decode(page)) if page else (0, "", 0)
            return cls(abs(int(part)), bytes.fromhex(cursor).hex(), abs(int(skip)))
        except (ValueError, TypeError, OverflowError):
            raise TakebackError("malformed", "That is not a page of this list.") from None

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(json.dumps(astuple(self)).encode()).decode()


@dataclass(frozen=True)
class RunSearch:
    """A text search over runs.

    Each word has to be in a run's id, label, workspace or state, or in what the page says of it.
    """

    text: str = ""
    as_shown: Callable[[Json], Json] | None = None
    """The search looks at each run through this, so that it cannot find what is hidden from whoever asks."""
    words_of: Callable[[Json], list[str]] = lambda run: []
    vocabulary: Sequence[str] = ()
    """All that `words_of` can give."""

    @cached_property
    def words(self) -> list[str]:
        return self.text.casefold().split()

    @cached_property
    def _own_words(self) -> list[str]:
        """The words that only a run's id or memo can hold."""
        vocabulary = " ".join(self.vocabulary).casefold()
        return [word for word in self.words if word not in vocabulary]

    async def find(self, execution: WorkflowExecution, kept: set[str], later: LaterWorkflows) -> Json | None:
        # Where something is hidden, the shortcut would tell by the time that it saves whether a guess is in it.
        run = await listed_run(execution, kept, later) if self.as_shown or self._may_match(execution) else None
        if run and self.as_shown:
            run = await asyncio.to_thread(self.as_shown, run)
        return run if run and self._matches(run) else None

    def _may_match(self, execution: WorkflowExecution) -> bool:
        """Whether a run could match, judged without decoding its memo, which is most of a search's time."""
        payloads = execution.raw_info.memo.fields.values()
        if not self._own_words or any(payload.metadata.get("encoding") != b"json/plain" for payload in payloads):
            return True
        raw = " ".join([execution.id, *(payload.data.decode(errors="replace") for payload in payloads)]).casefold()
        return "\\" in raw or all(word in raw for word in self._own_words)

    def _matches(self, run: Json) -> bool:
        own = (run[key] or "" for key in ("runId", "label", "workspace", "state"))
        text = " ".join([*own, *self.words_of(run)]).casefold()
        return all(word in text for word in self.words)


async def page_of_runs(client: Client, search: RunSearch, page: str) -> Json:
    first = _PagePosition.read(page)
    unreadable: dict[str, TakebackError] = {}
    waiting = await _needing_a_person(client, unreadable)
    runs: list[Json] = []
    kept: set[str] = set()
    later, at_once = LaterWorkflows(), _SCANNED_AT_ONCE if search.words else PAGE + 1
    next_page = None
    async for position, execution in _in_order(client, waiting, first, at_once, later, unreadable):
        run = await search.find(execution, kept, later)
        if run is None or run["needsPerson"] != (position.part == 0):
            continue
        if len(runs) == PAGE:
            next_page = str(position)
            break
        runs.append(run)
    not_listed = sorted({error.reason for error in unreadable.values()})
    return {"runs": runs, "next": next_page, "needPerson": len(waiting), "notListed": not_listed}


async def _in_order(
    client: Client,
    waiting: list[WorkflowExecution],
    position: _PagePosition,
    at_once: int,
    later: LaterWorkflows,
    unreadable: dict[str, TakebackError],
) -> AsyncIterator[tuple[_PagePosition, WorkflowExecution]]:
    while position.part <= len(_THE_OTHERS):
        query = _THE_OTHERS.get(position.part)
        executions, cursor = await _fetch(client, query, position.cursor, at_once) if query else (waiting, "")
        ahead = enumerate(executions[position.skip :], position.skip)
        readable = {index: execution for index, execution in ahead if await is_readable(execution, unreadable)}
        await later.look_up(client, list(readable.values()))
        for index, execution in readable.items():
            yield _PagePosition(position.part, position.cursor, index), execution
        position = _PagePosition(position.part, cursor) if cursor else _PagePosition(position.part + 1)


async def _needing_a_person(client: Client, unreadable: dict[str, TakebackError]) -> list[WorkflowExecution]:
    """Return the runs that need a person, the latest to do so first.

    Temporal orders runs only by their start, so all are read.
    """
    try:
        # A run that began before the cluster had takeback's search attributes has only its memo.
        found = [*await _fetch_all(client, _FLAGGED), *await _fetch_all(client, _UNFLAGGED)]
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        found = await _fetch_all(client, _OPEN)
    found = [run for run in found if await is_readable(run, unreadable)]
    timed = [(await _since(run), run) for run in found if await run.memo_value(names.NEEDS_PERSON_ATTRIBUTE, False)]
    return [run for _, run in sorted(timed, key=lambda pair: pair[0], reverse=True)]


async def _since(execution: WorkflowExecution) -> datetime:
    since = await execution.memo_value(names.SINCE_MEMO, None)
    return datetime.fromisoformat(since) if since else execution.start_time


async def _fetch_all(client: Client, query: str) -> list[WorkflowExecution]:
    found, cursor = await _fetch(client, query, "", _SCANNED_AT_ONCE)
    while cursor:
        more, cursor = await _fetch(client, query, cursor, _SCANNED_AT_ONCE)
        found += more
    return found


async def _fetch(client: Client, query: str, cursor: str, size: int) -> tuple[list[WorkflowExecution], str]:
    found = client.list_workflows(
        f"{names.ALL_RUNS} AND {query}",
        page_size=size,
        next_page_token=bytes.fromhex(cursor) or None,
        rpc_timeout=CALL_TIMEOUT,
    )
    await found.fetch_next_page()
    return list(found.current_page or ()), (found.next_page_token or b"").hex()
