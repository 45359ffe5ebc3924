"""The routes of the console's JSON API. A run's id goes in the query, because it may hold a slash."""

import asyncio
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, Query, Request
from fastapi.security import HTTPBearer

from takeback import __version__
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Reply
from takeback.contract.model.payload_redaction import has_free_text, redacted_request
from takeback.control.client import listing
from takeback.control.client.revert_results import is_result_of_revert
from takeback.control.console import changes, output, run_phase, schemas
from takeback.control.console.connection import OperatorConnection
from takeback.control.console.long_poll import LONGEST_WAIT, LongPolls
from takeback.control.console.redactor import ListRedactor, RunRedactor
from takeback.control.console.responses import JsonReply
from takeback.control.console.tokens import ConsoleUser
from takeback.control.console.viewer_redaction import redacting_route
from takeback.control.console.views import RunViews
from takeback.control.workspace import browse, open
from takeback.store.runs.log import now
from takeback.store.runs.stored_run import StoredRun, newest_called


async def _user(request: Request) -> ConsoleUser:
    return cast(ConsoleUser, request.scope["console_user"])


async def _operator(user: Annotated[ConsoleUser, Depends(_user)]) -> ConsoleUser:
    if user.role != "operator":
        raise TakebackError("read_only", f"{user.name} may look, but not act.")
    return user


Anyone = Annotated[ConsoleUser, Depends(_user)]
AnOperator = Annotated[ConsoleUser, Depends(_operator)]
RunId = Annotated[str, Query(min_length=1, max_length=1000, description="The run's id.")]
After = Annotated[str | None, Query(description="A `stamp`. The answer waits up to 25 s for another.")]
Offset = Annotated[int | None, Query(ge=0)]
_ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": schemas.ApiError}, "5XX": {"model": schemas.ApiError}}
_NOT_IN_THE_STORE = ("no_workspace", "not_local", "unknown_run", "not_a_run", "invalid")


def routes(connection: OperatorConnection, views: RunViews, polls: LongPolls) -> APIRouter:
    home = connection.services.home

    async def stored_run(run: str) -> StoredRun | None:
        """Return the stored run, or None for a workflow's run and for one on another machine."""
        if (newest := newest_called(home, run)) and newest.folder.exists():
            return newest
        try:
            return (await views.stored(run))[0]
        except TakebackError as error:
            if error.code not in _NOT_IN_THE_STORE:
                raise
            return None

    async def redactor_for(run: str | None) -> RunRedactor:
        return await asyncio.to_thread(RunRedactor.of, await stored_run(run) if run else None)

    api = APIRouter(
        prefix="/api",
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses=_ERRORS,
        route_class=redacting_route(redactor_for),
    )

    async def state_of(run: str) -> Json:
        async with connection.with_timeout() as operator:
            return await operator.state(run)

    async def forceable_steps(run: str, state: Json) -> list[str]:
        if not any(action.get("status") == "stuck" for action in state["journal"]["actions"]):
            return []
        async with connection.with_timeout() as operator:
            return list((await operator.status(run)).get("forceableSteps", ()))

    @api.get("/session", response_model=schemas.ApiSession)
    async def session(user: Anyone) -> JsonReply:
        """Who is asking."""
        temporal = connection.services.target.address
        return JsonReply({"name": user.name, "role": user.role, "version": __version__, "temporal": temporal})

    @api.get("/runs", response_model=schemas.ApiRuns)
    async def runs(
        request: Request,
        user: Anyone,
        search: Annotated[str, Query(max_length=200)] = "",
        page: str = "",
        after: After = None,
    ) -> JsonReply:
        """A page of runs, those that need a person first. The search looks at all that a row shows."""
        as_shown = ListRedactor(home).shown if user.role == "viewer" else None
        wanted = listing.RunSearch(search, as_shown, run_phase.words_of, run_phase.vocabulary())

        async def read() -> Json:
            async with connection.with_timeout() as operator:
                found = await operator.page_of_runs(wanted, page)
            return {**found, "runs": [{**run, "standing": run_phase.phase_of(run)} for run in found["runs"]]}

        return JsonReply(
            await polls.once_changed(("runs", user.role, search, page), read, after, request.is_disconnected)
        )

    @api.get("/run", response_model=schemas.ApiView)
    async def view(request: Request, user: Anyone, run: RunId, after: After = None) -> JsonReply:
        """A run, with its recovery card and its newest actions."""
        seen = await polls.once_changed(("run", run), lambda: views.run(run), after, request.is_disconnected)
        return JsonReply({**views.for_user(seen, user), "now": now()})

    @api.get("/run/timeline", response_model=schemas.ApiTimeline)
    async def timeline(run: RunId, before: Annotated[int, Query(ge=0, le=1 << 53)]) -> JsonReply:
        """Older actions and checkpoints."""
        return JsonReply(await views.timeline(run, before))

    @api.get("/run/diff", response_model=schemas.ApiDiff)
    async def diff(user: Anyone, run: RunId, action: str | None = None) -> JsonReply:
        """One action's changes, or all that are in effect. A viewer's copy has secrets redacted."""
        state = await state_of(run)
        return JsonReply(await asyncio.to_thread(changes.diff, state, home, action or None, user.role == "viewer"))

    @api.get("/run/output", response_model=schemas.ApiOutput)
    async def read_output(
        user: Anyone,
        run: RunId,
        start: Annotated[int | None, Query(alias="from", ge=0)] = None,
        before: Offset = None,
        cursor: Annotated[bool, Query(description=output.CURSOR_CODES)] = False,
    ) -> JsonReply:
        """Up to 64 kB of the output or conversation: `from` an offset, `before` one, or else the end."""
        stored, status = await views.stored(run)
        is_viewer = user.role == "viewer"
        return JsonReply(await asyncio.to_thread(output.page_for, stored, status, is_viewer, start, before, cursor))

    @api.post("/run/preview", response_model=schemas.ApiPreview)
    async def preview(user: Anyone, run: RunId, asked: schemas.ApiAsked) -> JsonReply:
        """What an undo, a rollback or a redo would do. It changes nothing."""
        if asked.command not in names.REVERTS:
            raise TakebackError("malformed", "Only undo, rollback and redo have a preview.")
        state = await state_of(run)
        is_viewer = user.role == "viewer"
        fields = asked.model_extra or {}
        if has_free_text(fields) and not is_viewer:
            fields = redacted_request(fields, (await redactor_for(run)).secrets)  # As the request itself will be.
        steps = await forceable_steps(run, state)
        return JsonReply(
            await asyncio.to_thread(changes.preview, state, home, _command(asked), fields, is_viewer, steps)
        )

    @api.post("/run/requests", response_model=Reply)
    async def request(user: AnOperator, run: RunId, asked: schemas.ApiAsked) -> JsonReply:
        """Send a command in the operator's name. It answers once the run has accepted it."""
        fields = {**asked.signal_fields(), "by": user.name, "byAgent": False}
        operator = await connection.operator()
        return JsonReply(await operator.request(run, _command(asked), fields))

    @api.get("/run/outcome", response_model=schemas.ApiOutcome)
    async def outcome(user: Anyone, run: RunId, event: str) -> JsonReply:
        """The event that answers a request's, or null after 25 s. A revert's comes with its result."""
        operator = await connection.operator()
        try:
            answer = await asyncio.wait_for(operator.outcome(run, event), LONGEST_WAIT)
        except TimeoutError:
            return JsonReply({"event": None, "result": None})
        if not is_result_of_revert(answer):
            return JsonReply({"event": answer, "result": None})
        result = await asyncio.to_thread(changes.result, await state_of(run), home, answer, user.role == "viewer")
        return JsonReply({"event": answer, "result": result})

    @api.post("/run/workspace", response_model=schemas.ApiWorkspace)
    async def workspace(user: AnOperator, run: RunId) -> JsonReply:
        """As `takeback workspace`."""
        return JsonReply(await open.open_workspace(await connection.operator(), run, user.name))

    @api.get("/run/files", response_model=schemas.ApiPlace)
    async def files(_: AnOperator, run: RunId, path: str = "") -> JsonReply:
        """A folder or file of a workspace that has been opened. Links are not followed."""
        stored, status = await views.stored(run)
        if not (opened := open.opened(stored, status)):
            raise TakebackError("workspace_not_open", "Open the run's workspace first.")
        return JsonReply(await asyncio.to_thread(browse.look, opened["path"], path))

    return api


def _command(asked: schemas.ApiAsked) -> names.Command:
    return next(command for command in names.COMMANDS if names.spelling(command) == asked.command)
