"""Assembling what a run's page shows. Everything is read anew from Temporal and the store."""

import asyncio
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.views.overview import ENTRIES_PER_PAGE, timeline_page
from takeback.control.console import output, run_phase, temporal_ui, wording
from takeback.control.console.approval_views import with_approvals
from takeback.control.console.connection import OperatorConnection
from takeback.control.console.settings import ConsoleSettings
from takeback.control.console.tokens import ConsoleUser, ConsoleUsers
from takeback.control.preview.factory import preview_run_of
from takeback.control.workspace import open
from takeback.interceptors.telemetry.spans import trace_id_of
from takeback.store.runs import launch_notes
from takeback.store.runs.stored_run import StoredRun


class RunViews:
    def __init__(self, connection: OperatorConnection, settings: ConsoleSettings, ui_port: int | None) -> None:
        self._connection = connection
        self._settings = settings
        self._services = connection.services
        self._ui_port = ui_port

    async def run(self, run_id: str) -> Json:
        async with self._connection.with_timeout() as operator:
            status, more = await operator.overview(run_id)
        stored = self._stored(status, more["key"])
        can = status["can"]
        trace_id = f"{trace_id_of(more['key']):032x}" if more["key"] else None
        is_offered = stored is not None and open.is_offered(status)
        may_force = bool(can) and not status.get("machine", {}).get("away")
        way = "plugin" if status["inWorkflow"] else "attached" if status["attached"] else "supervised"
        may_revert = "takeover" in can  # What bars that bars every revert, whatever it selects.
        card = None if status["closed"] else more["card"]
        shown = {
            "timeline": more["timeline"],
            "card": card and {**card, "outputEnd": stored and launch_notes.output_size_at_failure(stored)},
            "notRedone": more["notRedone"] if "redo" in can else None,
            "notices": status["notices"],
        }
        return {
            "order": [more["startedAt"], status["version"]],
            "way": way,
            "standing": run_phase.phase_of({**status, "way": way, "failed": more["failed"]}),
            "failed": more["failed"],
            "status": status,
            **wording.reworded(shown, more["timeline"]["entries"]),
            "question": _question(status, stored),
            "undo": more["undo"] if "undo" in can else None,
            "rollback": more["rollback"] if may_revert else None,
            "undoByPath": more["undoByPath"] and may_revert,
            "mayRevert": may_revert,
            "retry": {**more["retry"], "canForce": more["retry"]["canForce"] and may_force},
            "redo": "redo" in can,
            "output": {"size": output.size_of(stored.output)} if stored and not status["attached"] else None,
            "workspace": {"offered": is_offered, "open": stored and open.described(stored, status)},
            "links": {"temporal": None, "trace": self._trace_link(trace_id)},
            "traceId": trace_id,
        }

    async def timeline(self, run_id: str, before: int) -> Json:
        async with self._connection.with_timeout() as operator:
            more = (await operator.overview(run_id, before))[1]
            requests = await operator.all_requests(run_id)
            page: Json = {**more["timeline"], "requests": requests}
            is_whole = len(page["entries"]) >= ENTRIES_PER_PAGE and (page["before"] or 0) > (more["sealedUpTo"] or 0)
            if more["sealedUpTo"] is None or is_whole:
                return wording.reworded(page, page["entries"])
            state = await operator.state(run_id)

        def from_the_store() -> Json:
            with preview_run_of(state, self._services.home) as preview_run:
                preview_run.load_archive()
                return {**timeline_page(preview_run.run, before), "requests": requests}

        page = await asyncio.to_thread(from_the_store)
        return wording.reworded(page, page["entries"])

    async def stored(self, run_id: str) -> tuple[StoredRun, Json]:
        async with self._connection.with_timeout() as operator:
            status, more = await operator.overview(run_id)
            return self._stored(status, more["key"]) or await operator.stored_run(run_id), status

    def _stored(self, status: Json, key: str) -> StoredRun | None:
        with suppress(TakebackError):
            run = StoredRun(self._services.home, key)
            if not status["inWorkflow"] and run.spec.run_id == status["runId"]:
                return run
        return None

    def for_user(self, view: Json, user: ConsoleUser) -> Json:
        """Add what depends on the role. A viewer gets no link to Temporal's UI, where runs can be cancelled."""
        view = with_approvals(view, user.role == "operator")
        if user.role != "operator":
            return view
        link = self._temporal_link(view["status"]["workflowId"], user)
        return {**view, "links": {**view["links"], "temporal": link}}

    def _temporal_link(self, workflow_id: str, user: ConsoleUser) -> str | None:
        page = temporal_ui.page_of(workflow_id, self._services.target.namespace)
        if self._settings.temporal_ui:
            return self._settings.temporal_ui.rstrip("/") + page
        digest = ConsoleUsers(self._services.home).operators_digests().get(user.name)
        if not (self._ui_port and digest and self._services.server.has_ui):
            return None
        return temporal_ui.link(self._ui_port, digest, page)

    def _trace_link(self, trace_id: str | None) -> str | None:
        template = self._settings.trace_url
        return template.replace("{traceId}", trace_id) if template and trace_id else None


def _question(status: Json, stored: StoredRun | None) -> str | None:
    """Return the open question, with all its lines if the run's store is here."""
    if not status.get("question"):
        return None
    whole = stored and launch_notes.whole_question(stored, status["agent"]["launch"])
    return str(whole or status["question"]["text"])
