"""Read the output and the hooks of Claude Code, run as `claude --print --output-format stream-json`."""

import json
import re
import time
from typing import Any

from takeback.contract.bounded_parsing import parse_json
from takeback.supervision.agents.adapter import Adapter, Invocation, Start
from takeback.supervision.agents.claude.calls import ClaudeCalls
from takeback.supervision.agents.claude.command import Flags
from takeback.supervision.agents.claude.errors import brief, kind_of
from takeback.supervision.agents.events import AgentEvent, Concluded, Identified, Remarked, Said, Stalled, StopReason
from takeback.supervision.agents.reset_times import reset_time

Event = dict[str, Any]

OLDEST_VERSION = (2, 1, 352)
"""An older Claude Code may lack the fields by which its errors are told apart."""

_IGNORED = {
    *("stream_event", "tool_progress", "tool_use_summary", "keep_alive", "auth_status", "prompt_suggestion"),
    *("control_request", "control_response", "control_cancel_request"),
}
_REJECTED_LOGINS = 3
"""How many in a row make it hopeless. At the first, Claude Code renews its token and tries again."""
_MOST_DENIALS_NAMED = 3


class Claude(Adapter):
    install_help = "Install it with `npm install -g @anthropic-ai/claude-code`."
    login_help = "Log in with `claude auth login`, or set ANTHROPIC_API_KEY."

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._flags = Flags(start)
        self._calls = ClaudeCalls(start.cwd)
        self._error: Event = {}
        """The message that stood for the last reply, if that was an error. It has fields that the result lacks."""
        self._reset_at: float | None = None
        self._rejected_logins = 0
        self._has_result = self._has_tasks = False
        self._stop_reason: StopReason | None = None
        self._startup_error = ""
        self._too_old: StopReason | None = None

    def invocation(self) -> Invocation:
        return self._flags.invocation()

    def permissions(self) -> str:
        return self._flags.permissions()

    def open_command(self, conversation: str) -> list[str]:
        return [*self._flags.program, "--resume", conversation]

    def read(self, line: str) -> list[AgentEvent] | None:
        try:
            return self._read(parse_json(line))
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def read_error(self, line: str) -> list[AgentEvent] | None:
        if line.lower().startswith(("error", "no conversation found")):
            self._startup_error = brief(line)
        return None

    def hook(self, event: str, payload: dict[str, Any]) -> list[AgentEvent]:
        if event == "prompt":
            return [] if payload.get("agent_id") else [Identified(payload["session_id"])]
        if event != "before":
            return self._calls.ended(payload, ok=event == "after")
        if payload.get("tool_name") == "AskUserQuestion":
            # It is stopped inside this hook. On a resume it closes the call as interrupted, and the answer follows.
            return [Stalled(StopReason("question", _questions(payload.get("tool_input"))))]
        return self._calls.began(payload)

    def verdict(self, status: int | None) -> StopReason | None:
        if self._too_old:
            return self._too_old
        died_with_tasks = status and self._has_tasks
        if self._stop_reason or (self._has_result and not died_with_tasks):
            return self._stop_reason
        if self._error:
            return self._stop_reason_of(self._error, _text(self._error))
        if self._startup_error and status:
            return self._stop_reason_of({}, self._startup_error)
        return StopReason("crash", "Claude Code ended without a result")

    def _read(self, event: Event) -> list[AgentEvent] | None:
        match event["type"]:
            case "system":
                return self._notice(event)
            case "assistant":
                return self._reply(event)
            case "user":
                notes = {note.get("id"): note for note in event.get("tool_result_meta") or []}
                results = ((block, notes.get(block["tool_use_id"], {})) for block in _blocks(event, "tool_result"))
                return [events for result in results for events in self._calls.answered(*result)]
            case "rate_limit_event":
                # Healthy runs have these too, so it only lends its time to an error that follows.
                limit = event["rate_limit_info"]
                spent = limit.get("status") == "rejected" and not limit.get("isUsingOverage")
                self._reset_at = float(limit["resetsAt"]) if spent and limit.get("resetsAt") else None
                return []
            case "result":
                return self._result(event)
        return [] if event["type"] in _IGNORED else None

    def _notice(self, event: Event) -> list[AgentEvent]:
        """Read a system event. Each release has new ones about its own state, which tell a person nothing."""
        match event["subtype"]:
            case "init" if not event.get("parent_tool_use_id"):
                self._too_old = self._too_old or _refuse_if_old(event.get("claude_code_version"))
                if self._too_old:
                    return [Stalled(self._too_old)]
                self._has_result = False  # A background task that ends starts another turn.
                self._stop_reason = None
                return [Identified(event["session_id"])]
            case "api_retry":
                return self._retry(event)
            case "background_tasks_changed":
                self._has_tasks = bool(event["tasks"])
            case "task_started":
                if event.get("is_backgrounded"):
                    self._calls.went_to_background(event.get("tool_use_id", ""))
            case "task_notification":
                return self._calls.task_ended(event.get("tool_use_id", ""), event.get("status") == "completed")
            case "compact_boundary":
                return [Remarked("Claude Code compacted the conversation.")]
            case "informational" | "model_fallback" if isinstance(event.get("content"), str):
                return [Remarked(event["content"])]
        return []

    def _retry(self, event: Event) -> list[AgentEvent]:
        kind = kind_of(event)
        cause = " ".join(str(event[field]) for field in ("error_status", "error") if event.get(field))
        message = f"The model's API failed: {cause or 'no answer'}"
        events: list[AgentEvent] = [Remarked(f"{message}. Claude Code tries again.")]
        self._rejected_logins = self._rejected_logins + 1 if kind == "login" else 0
        # Its delay is its own backoff, and so no reset time.
        if kind == "limit" or self._rejected_logins >= _REJECTED_LOGINS:
            events.append(Stalled(StopReason(kind, message, self._reset_at if kind == "limit" else None)))
        return events

    def _reply(self, event: Event) -> list[AgentEvent]:
        text = _text(event)
        from_subagent = event.get("parent_tool_use_id")
        is_error = event.get("is_api_error_message") or event.get("error")
        if is_error or event["message"].get("model") == "<synthetic>":
            if is_error and not from_subagent:
                self._error = event
            return [Remarked(text)] if text else []
        for block in _blocks(event, "tool_use"):
            self._calls.requested(block)
        self._error = {}
        self._reset_at = None
        self._rejected_logins = 0
        return [Said(text.removesuffix("\n") + "\n")] if text and not from_subagent else []

    def _result(self, event: Event) -> list[AgentEvent]:
        self._has_result, self._stop_reason = True, self._outcome(event)
        events: list[AgentEvent] = []
        if denials := event.get("permission_denials"):
            denied = list({self._calls.label(d["tool_name"], d.get("tool_input"))[:100]: 0 for d in denials})
            named = denied[:_MOST_DENIALS_NAMED]
            more = len(denied) - _MOST_DENIALS_NAMED
            text = "; ".join([*named, f"and {more} more"] if more > 0 else named)
            events.append(Remarked(f"Claude Code was denied permission for: {text}", lasting=True))
        return events if self._has_tasks or event.get("queued_turn_count") else [*events, Concluded()]

    def _outcome(self, result: Event) -> StopReason | None:
        subtype = str(result.get("subtype"))
        match result:
            case {"prompt_ending": {"kind": "blocked_by_hook"}}:
                return StopReason("crash", "A hook blocked the prompt")
            case {"terminal_reason": "tool_deferred"}:
                return StopReason("crash", "A hook deferred a tool call")
        # A failed request has the subtype `success` too.
        if not result.get("is_error") and not subtype.startswith("error"):
            return None
        text = str(next(iter(result.get("errors") or []), None) or result.get("result") or subtype)
        if subtype in ("error_max_turns", "error_max_budget_usd"):
            # A restart would grant the user's allowance afresh.
            return StopReason("question", f"Claude Code stopped at the bound that you set: {brief(text)}. Go on?")
        return self._stop_reason_of(self._error | {key: value for key, value in result.items() if value}, text)

    def _stop_reason_of(self, envelope: Event, text: str) -> StopReason:
        kind = kind_of(envelope)
        if kind != "limit":
            return StopReason(kind, brief(text))
        reset_at = self._reset_at or reset_time(text, time.time(), self.start.environment.get("TZ"))
        return StopReason(kind, brief(text), reset_at)


def _refuse_if_old(version: object) -> StopReason | None:
    """Return why this version cannot be supervised. One that cannot be read, as from a wrapper, is let through."""
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", str(version))
    if found is None or tuple(map(int, found.groups())) >= OLDEST_VERSION:
        return None
    oldest = ".".join(map(str, OLDEST_VERSION))
    advice = f"takeback needs {oldest} or later. Run `claude update`."
    return StopReason("missing", f"Claude Code {found[0]} is too old: {advice}")


def _blocks(event: Event, kind: str) -> list[Event]:
    content = event["message"]["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if block.get("type") == kind]


def _text(event: Event) -> str:
    return "\n".join(block["text"] for block in _blocks(event, "text"))


def _questions(arguments: Any) -> str:
    lines = []
    try:
        for asked in arguments["questions"]:
            lines.append(asked["question"] + (" (one or more)" if asked.get("multiSelect") else ""))
            for option in asked.get("options", []):
                lines.append("- " + ": ".join(filter(None, (option["label"], option.get("description")))))
    except (LookupError, TypeError, AttributeError):
        return json.dumps(arguments, ensure_ascii=False)
    return "\n".join(lines)
