"""JSON answers and errors, as HTTP."""

import json
from typing import Any

from starlette.responses import JSONResponse

from takeback.contract.errors import TakebackError

_STATUSES = {
    400: ("bad_query",),
    401: ("unauthorized",),
    403: ("read_only", "foreign_host", "foreign_origin", "outside_workspace"),
    404: ("unknown_run", "not_a_run", "unknown_route", "unknown_path"),
    413: ("too_large",),
    422: ("malformed",),
    500: ("internal", "io_error"),
    503: ("unreachable", "no_worker", "server_failed", "worker_failed"),
}
_REFUSED = 409


class JsonReply(JSONResponse):
    def render(self, content: Any) -> bytes:
        # As ASCII, so that a file name that is not UTF-8 still makes valid JSON.
        return json.dumps(content, separators=(",", ":")).encode()


class RefusalAbout(TakebackError):
    """A refusal with the labels of the actions that its reason names by id, or with the paths that it names."""

    def __init__(self, error: TakebackError, labels: list[str]) -> None:
        super().__init__(error.code, error.reason, error.can)
        self.labels = labels


def refusal(error: TakebackError) -> JsonReply:
    status = next((status for status, codes in _STATUSES.items() if error.code in codes), _REFUSED)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    about = {"labels": error.labels} if isinstance(error, RefusalAbout) else {}
    return JsonReply({"code": error.code, "reason": error.reason, "can": error.can, **about}, status, headers)
