"""Pages of runs, those that need a person first. Like all lists, they come from Temporal's visibility store."""

import asyncio
import base64
import json
from collections.abc import Callable
from dataclasses import astuple, dataclass

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.finding import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.models import Json
from takeback.control.operator import Operator, listed_run

PAGE = 50
_SCANNED_AT_ONCE = 500
_OPEN = "ExecutionStatus = 'Running'"
_FLAGGED = f"{_OPEN} AND {names.NEEDS_PERSON_ATTRIBUTE} = true"
_UNFLAGGED = f"{_OPEN} AND {names.NEEDS_PERSON_ATTRIBUTE} IS NULL"
_CLOSED = "ExecutionStatus != 'Running' AND ExecutionStatus != 'ContinuedAsNew'"


@dataclass(frozen=True)
class _Part:
    query: str
    needs_person: bool | None = None
    """Where the query cannot tell, the memo does."""


# A run that began before the cluster had takeback's search attributes has only its memo.
_PARTS = (_Part(_FLAGGED), _Part(_UNFLAGGED, True), _Part(_OPEN, False), _Part(_CLOSED))
_PARTS_BY_MEMO = (_Part(_OPEN, True), _Part(_OPEN, False), _Part(_CLOSED))


@dataclass(frozen=True)
class _Place:
    part: int = 0
    cursor: str = ""
    """Temporal's, in hex."""
    skip: int = 0

    @classmethod
    def read(cls, page: str) -> "_Place":
        try:
            part, cursor, skip = json.loads(base64.urlsafe_b64decode(page)) if page else (0, "", 0)
            return cls(abs(int(part)), bytes.fromhex(cursor).hex(), abs(int(skip)))
        except (ValueError, TypeError, OverflowError):
            raise TakebackError("malformed", "That is not a page of this list.") from None

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(json.dumps(astuple(self)).encode()).decode()


AsShown = Callable[[Json], Json] | None


async def page_of_runs(operator: Operator, search: str, page: str, as_shown: AsShown = None) -> Json:
    """The search looks at each run `as_shown`, so that it cannot find what is hidden from whoever asks."""
    place, words = _Place.read(page), search.casefold().split()
    return await operator._call(None, lambda: _page(operator._client, words, place, as_shown))


async def _page(client: Client, words: list[str], place: _Place, as_shown: AsShown) -> Json:
    flagged = await _count_flagged(client)
    parts = _PARTS_BY_MEMO if flagged is None else _PARTS
    runs: list[Json] = []
    kept: set[str] = set()
    unflagged = 0
    while place.part < len(parts):
        part = parts[place.part]
        executions, cursor = await _fetch(client, part, place, _SCANNED_AT_ONCE if words or part.needs_person else 0)
        for index, execution in enumerate(executions[place.skip :], place.skip):
            # Where something is hidden, the shortcut would tell by the time that it saves whether a guess is in it.
            run = await listed_run(execution, kept) if as_shown or _may_match(execution, words) else None
            if run is None or part.needs_person not in (None, run["needsPerson"]):
                continue
            if as_shown:
                run = await asyncio.to_thread(as_shown, run)
            if _matches(run, words):
                if len(runs) == PAGE:
                    following = _Place(place.part, place.cursor, index)
                    return {"runs": runs, "next": str(following), "needPerson": (flagged or 0) + unflagged}
                runs.append(run)
                unflagged += bool(part.needs_person)
        place = _Place(place.part, cursor) if cursor else _Place(place.part + 1)
    return {"runs": runs, "next": None, "needPerson": (flagged or 0) + unflagged}


async def _count_flagged(client: Client) -> int | None:
    """None if the cluster does not have the attribute."""
    try:
        return (await client.count_workflows(_FLAGGED, rpc_timeout=CALL_TIMEOUT)).count
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        return None


async def _fetch(client: Client, part: _Part, place: _Place, size: int) -> tuple[list[WorkflowExecution], str]:
    found = client.list_workflows(
        f"{names.ALL_RUNS} AND {part.query}",
        page_size=size or PAGE + 1,
        next_page_token=bytes.fromhex(place.cursor) or None,
        rpc_timeout=CALL_TIMEOUT,
    )
    await found.fetch_next_page()
    return list(found.current_page or ()), (found.next_page_token or b"").hex()


def _may_match(execution: WorkflowExecution, words: list[str]) -> bool:
    """Without decoding the memo, which is most of a search's time."""
    payloads = execution.raw_info.memo.fields.values()
    if not words or any(payload.metadata.get("encoding") != b"json/plain" for payload in payloads):
        return True
    raw = " ".join([execution.id, *(payload.data.decode(errors="replace") for payload in payloads)]).casefold()
    return "\\" in raw or all(word in raw for word in words)


def _matches(run: Json, words: list[str]) -> bool:
    text = " ".join(run[key] or "" for key in ("runId", "label", "workspace", "state")).casefold()
    return all(word in text for word in words)
