"""Classify opencode's errors and retries."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from takeback.supervision.agents.events import AgentEvent, Remarked, Stalled, StopReason
from takeback.supervision.agents.reset_times import reset_time

_LIMIT = re.compile(
    r"rate.?limit|too many requests|usage.?(limit|exceeded)|quota|overloaded|at capacity|"
    r"resource.?(has been )?exhausted|service.?unavailable",
    re.IGNORECASE,
)
_CANNOT_PAY = re.compile(r"insufficient[_ ](quota|balance|credits)|credit balance is too low|CreditsError", re.I)
_BAD_KEY = re.compile(r"API[ _]key (not valid|is missing)|API_KEY_INVALID", re.IGNORECASE)
_LONGEST = 500


def events_of_retry(retry: dict[str, Any]) -> list[AgentEvent]:
    """Turn a retry into events. It has no HTTP status, and does not say whose delay it is."""
    message = str(retry["message"])[:_LONGEST]
    delay = (retry["next"] - retry["now"]) / 1000
    reported = delay > 1.25 * 2 ** retry["attempt"]  # The most that it waits of its own accord.
    events: list[AgentEvent] = [Remarked(f"opencode tries again in {max(delay, 0):.0f} s: {message}")]
    is_limit = reported or retry.get("action") or _LIMIT.search(message)
    if is_limit:
        events.append(Stalled(StopReason("limit", message, retry["next"] / 1000 if reported else None)))
    return events


def stop_reason_in(error: dict[str, Any], zone: str | None) -> StopReason:
    name = error.get("name")
    data = error.get("data") or {}
    message = str(data.get("message") or name)[:_LONGEST]
    status = data.get("statusCode")
    said = f"{message} {data.get('responseBody', '')}"
    if name == "ContextOverflowError":
        return StopReason("context", message)
    names_the_account = _CANNOT_PAY.search(said) or _BAD_KEY.search(said)
    if name == "ProviderAuthError" or status in (401, 402, 403) or names_the_account:
        return StopReason("login", message)
    # An error in the middle of a reply has no status.
    is_limit_in_mid_reply = status is None and _LIMIT.search(message)
    if status in (429, 503, 529) or is_limit_in_mid_reply:
        now = time.time()
        return StopReason("limit", message, _retry_after(data, now) or reset_time(message, now, zone))
    return StopReason("crash", message.partition("\n")[0])


def _retry_after(error: dict[str, Any], now: float) -> float | None:
    value = (error.get("responseHeaders") or {}).get("retry-after", "")
    with suppress(ValueError):
        return now + float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else parsedate_to_datetime(value).timestamp()
    return None
