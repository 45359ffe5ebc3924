"""Classify Codex's errors, and find when a limit ends. Its stream has them only as prose."""

import os
import re
from contextlib import suppress
from typing import Any

from takeback.contract.bounded_parsing import parse_json
from takeback.contract.names import TroubleKind
from takeback.store.system.plain_files import open_plain
from takeback.supervision.agents.events import StopReason
from takeback.supervision.agents.reset_times import reset_time

LOG_FILTER = (
    "codex_core::responses_retry=warn,"
    "codex_otel.trace_safe[{http.response.status_code}]=info,codex_otel.trace_safe[{retry.delay_ms}]=trace"
)
"""For `RUST_LOG`. Codex waits out any Retry-After, and only its log says so and for how long. Its retries cannot be
switched off for the providers that are built in."""

_LIMIT_STATUSES = ("429", "503", "529")
_STATUS = r"(?:unexpected status|exceeded retry limit, last status:) "
_LONGEST = 500
_ROLLOUT_TAIL = 1 << 16
# Each is matched at the start, where the words are Codex's own and not a quotation.
_KINDS: tuple[tuple[TroubleKind, str], ...] = (
    ("login", rf"{_STATUS}40[12]\b|Missing environment variable|Your (access token|authentication session) could not"),
    ("login", r"Quota exceeded|To use Codex with your|Your workspace is out of credits|You hit your spend cap"),
    ("limit", rf"{_STATUS}({'|'.join(_LIMIT_STATUSES)})\b|You.ve hit your usage limit|rate limit exceeded"),
    ("limit", r"Selected model is at capacity|[\w-]+ capacity is unavailable"),
    ("limit", r"stream disconnected before completion: Rate limit"),
    ("context", r"Codex ran out of room"),
    ("context", r'\{.*"(code": ?"context_length_exceeded|type": ?"exceed_context_size_error)"'),
)
_WRAPPER = re.compile(r"Error running (remote )?compact task: ")
_VARYING = re.compile(r", (cf-ray|request id): [\w-]+|\breq_\w+|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_FIELD = re.compile(r'(?<![\w.])([\w.]++)="?([^\s"]*)')
_DURATION = re.compile(r"([\d.]+)(m?)s")


def stop_reason_of(message: str, now: float, zone: str | None) -> StopReason:
    cause = _WRAPPER.sub("", message[: 10 * _LONGEST], count=1)
    kind: TroubleKind = next((known for known, pattern in _KINDS if re.match(pattern, cause, re.DOTALL)), "crash")
    short = " ".join(_VARYING.sub("", cause).split())[:_LONGEST]
    return StopReason(kind, short, reset_time(cause, now, zone) if kind == "limit" else None)


def exact_reset(rollout: str, stated: float | None, now: float) -> float | None:
    """Find the second at which a usage limit ends.

    A usage limit's message rounds down to the minute. The conversation's file has the second, for each window.
    """
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        windows = [window for window in _last_windows(rollout) if (window["resets_at"] or 0) > now]
        if stated is None:
            return float(max(window["resets_at"] for window in windows if window["used_percent"] >= 100))
        return float(max(window["resets_at"] for window in windows if 0 <= window["resets_at"] - stated < 60))
    return stated


def _last_windows(rollout: str) -> list[dict[str, Any]]:
    with open_plain(rollout) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _ROLLOUT_TAIL))
        counts = [line for line in file.read(_ROLLOUT_TAIL).split(b"\n") if b'"payload":{"type":"token_count"' in line]
    limits = parse_json(counts[-1].decode())["payload"]["rate_limits"]
    return [limits[name] for name in ("primary", "secondary") if limits.get(name)]


class Retries:
    """Follows Codex's retries in its log.

    Codex retries at two levels: a request after a 5xx, without a word in the stream, and then the whole reply.
    """

    def __init__(self) -> None:
        self.limit: StopReason | None = None
        """The one that it is waiting out."""
        self._status: str | None = None

    def read(self, text: str, now: float) -> StopReason | None:
        """Read a line that `LOG_FILTER` lets through, and return the limit, if it tells of one."""
        fields = dict(_FIELD.findall(text))
        if fields.get("event.name") == "codex.api_request":
            self._status = fields.get("http.response.status_code")
            if self._status == "200":
                self.limit = None
        elif fields.get("retry.layer") == "http" and self._status in _LIMIT_STATUSES:
            return self._wait(self._status, int(fields["retry.attempt"]), int(fields["retry.delay_ms"]) / 1000, now)
        elif fields.get("http_status_code") in _LIMIT_STATUSES and (delay := _DURATION.fullmatch(fields["delay"])):
            seconds = float(delay[1]) / (1000 if delay[2] else 1)
            return self._wait(fields["http_status_code"], int(fields["retries"]), seconds, now)
        return None

    def _wait(self, status: str, attempt: int, delay: float, now: float) -> StopReason:
        # Left to itself, Codex doubles 0.2 seconds with each attempt, give or take a tenth. That is no reset time.
        reported = delay > 0.25 * 2 ** min(attempt - 1, 20)
        message = "The provider is limiting requests" if status == "429" else "The provider is overloaded"
        self.limit = StopReason("limit", f"{message} (HTTP {status}).", now + delay if reported else None)
        return self.limit
