"""A worker's log: warnings as text, or everything as JSON lines that carry the ids of the run and its trace."""

import json
import logging
import os
import traceback
from collections import OrderedDict
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from temporalio import activity, workflow
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from takeback.contract.json_type import Json
from takeback.contract.model.base import RunEvent
from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import clean
from takeback.interceptors.telemetry.event_sink import SeenRun
from takeback.interceptors.telemetry.spans import span_of, trace_id_of
from takeback.interceptors.telemetry.tracing import RUNS_REMEMBERED

logger = logging.getLogger("takeback.worker")

_events = logging.getLogger("takeback.events")
_LONGEST_LINE = 2000
_activity_run_ids: ContextVar[Json | None] = ContextVar("takeback.logs.run", default=None)


def log_as_text() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")


class JsonLog(logging.Formatter, Interceptor):
    """Formats log records as JSON, and as an interceptor learns which run each belongs to."""

    def __init__(self) -> None:
        super().__init__()
        self._secrets = secrets_in(os.environ)
        self._runs: OrderedDict[str, Json] = OrderedDict()
        """By workflow id, which is all that the SDK's own lines have."""

    def install(self) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(self)
        logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
        logging.getLogger("takeback").setLevel(logging.INFO)
        logging.captureWarnings(True)
        workflow.logger.workflow_info_on_message = activity.logger.activity_info_on_message = False

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _RunIdsInbound(next)

    def on_event(self, seen: SeenRun, event: RunEvent, is_new: bool) -> None:
        ids = _ids(event.run_id, seen.key)
        self._runs[workflow_id := workflow.info().workflow_id] = ids
        self._runs.move_to_end(workflow_id)
        if len(self._runs) > RUNS_REMEMBERED:
            self._runs.popitem(last=False)
        if is_new:
            span = span_of(seen.key, event, with_arguments=False)
            fields = {
                **ids,
                "spanId": f"{span.span_id:016x}",
                "eventId": event.id,
                "kind": span.attributes["takeback.event.kind"],
                "phase": event.payload.get("phase"),
                "actor": event.actor,
                "state": event.state,
                "error": span.error,
            }
            _events.log(logging.WARNING if span.error else logging.INFO, event.type, extra={"takeback": fields})

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._clean(record.getMessage()),
            **self._run_of(record),
            **getattr(record, "takeback", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            lines = "".join(traceback.format_exception(error)).splitlines()
            line["error"] = self._clean(f"{type(error).__name__}: {error}")
            line["stack"] = "\n".join(map(self._clean, lines[-200:]))
        return json.dumps({name: value for name, value in line.items() if value is not None})

    def _clean(self, text: str) -> str:
        return clean(text, _LONGEST_LINE, self._secrets)

    def _run_of(self, record: logging.LogRecord) -> Json:
        if own := _activity_run_ids.get():
            return own
        details = getattr(record, "temporal_workflow", None) or getattr(record, "temporal_activity", None) or {}
        workflow_id = details.get("workflow_id")
        return self._runs.get(workflow_id, {"runId": workflow_id}) if workflow_id else {}


def _ids(run_id: str | None, key: str) -> Json:
    return {"runId": run_id, "traceId": f"{trace_id_of(key):032x}"}


class _RunIdsInbound(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        call = input.args[0] if input.args else None
        if isinstance(call, dict) and isinstance(key := call.get("key"), str):
            # Never reset: each activity has a task of its own, in which the SDK then logs its failure.
            _activity_run_ids.set({**_ids(activity.info().workflow_id, key), "activity": activity.info().activity_type})
        return await self.next.execute_activity(input)
