"""Read the output and the hooks of OpenAI's Codex, run as `codex exec --json`."""

import re
import time
from dataclasses import replace
from typing import Any

from takeback.contract.bounded_parsing import parse_json
from takeback.supervision.agents.adapter import Adapter, Invocation, Start
from takeback.supervision.agents.codex.calls import ITEMS, CodexCalls
from takeback.supervision.agents.codex.command import TRUST_ALL_HOOKS, CommandLine
from takeback.supervision.agents.codex.errors import LOG_FILTER, Retries, exact_reset, stop_reason_of
from takeback.supervision.agents.events import AgentEvent, Concluded, Identified, Remarked, Said, Stalled, StopReason

_DEFAULT_LOG = "error,opentelemetry_sdk=off,opentelemetry_otlp=off"
_LONGEST_LOG_LINE = 8000
_LOG_LINE = re.compile(r"\d{4}-[\d-]+T[\d:.]+Z +[A-Z]+ (?:[^\s{]++\{.*?\}: )?(codex_[\w:.]+): (.*)")
_RECONNECTING = re.compile(r"Reconnecting\.\.\. [^(]*\((.*)\)", re.DOTALL)
_NEVER_STARTED = re.compile(r"apply_patch verification failed|[\w ]+ blocked by PreToolUse hook|patch rejected")
_FORBIDDEN = re.compile(r"exec_command failed.*` rejected: |patch rejected")
_UNAPPROVED = re.compile(r"(exec_command failed.*)?approval request failed")
_GONE = re.compile(
    r"Error: thread/resume.*(no rollout found for thread|Cannot change this thread's model provider"
    r"|This chat uses model provider .* no longer configured)"
)
_ADVICE = (
    "WARNING: This thread is configured to ask a human for approval",
    "- To review requests yourself",
    "- To change the thread's saved reviewer",
    "- To disable approval prompts",
    "WARNING: proceeding, even though we could not create PATH aliases",
    "Reading prompt from stdin",
)
_ECHOES = ("client approval request failed", "failed to record rollout items: thread")
"""Logged beside a refusal, and when a command outlives the turn."""
_QUIET_ITEMS = ("reasoning", "todo_list", "web_search", "collab_tool_call")


class Codex(Adapter):
    install_help = "Install it with `npm install -g @openai/codex`."
    login_help = "Log in with `codex login`, or set CODEX_API_KEY."

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._command_line = CommandLine(start)
        self._calls = CodexCalls(start.cwd)
        self._retries = Retries()
        self._identified = self._hooked = self._answered = self._completed = False
        self._rollout = ""
        self._failure: StopReason | None = None
        self._open_question: StopReason | None = None

    def invocation(self) -> Invocation:
        log = f"{self.start.environment.get('RUST_LOG') or _DEFAULT_LOG},{LOG_FILTER}"
        return Invocation(self._command_line.to_run(), {"RUST_LOG": log}, self.start.prompt)

    def permissions(self) -> str:
        return self._command_line.permissions()

    def open_command(self, conversation: str) -> list[str]:
        return self._command_line.to_open(conversation)

    def read(self, line: str) -> list[AgentEvent] | None:
        try:
            event = parse_json(line)
        except ValueError:
            return None
        match event:
            case {"type": "thread.started", "thread_id": str(thread)}:
                self._identified = True
                return [Identified(thread)]
            case {"type": "turn.started"}:
                self._completed = False
                self._failure = None
                return []
            case {"type": "turn.completed"}:
                self._completed = True
                self._answered |= bool(event.get("usage", {}).get("output_tokens"))
                return [Concluded()]
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self._failure = self._stop_reason_of(message)
                return [Concluded()]
            case {"type": "error", "message": str(message)}:
                return [Remarked(message), *self._stall_in(message)]
            case {"type": "item.started" | "item.updated" | "item.completed" as stage, "item": dict(item)}:
                return self._read_item(stage, item)
        return None

    def read_error(self, line: str) -> list[AgentEvent] | None:
        line = line[:_LONGEST_LOG_LINE]
        if logged := _LOG_LINE.fullmatch(line):
            return self._read_log(*logged.groups())
        # Later lines can quote the model: the log has whole patches that did not apply.
        is_starting = not (self._identified or self._failure)
        if line.startswith(("Error", "error:")) and is_starting:
            self._failure = replace(self._stop_reason_of(line), kind="gone" if _GONE.match(line) else "crash")
        return [] if line.startswith(_ADVICE) else None

    def hook(self, event: str, payload: dict[str, Any]) -> list[AgentEvent]:
        self._hooked = True
        if event == "PostToolUse":
            return self._calls.after(payload)
        own = not payload.get("agent_id")
        if event == "UserPromptSubmit":
            if not own:
                return []
            self._rollout = payload.get("transcript_path") or ""
            return [Identified(payload["session_id"])]
        self._note_answer()
        if own and payload["tool_name"].endswith("request_user_input"):
            return [Stalled(_question(payload["tool_input"]))]
        if own and payload["tool_name"].endswith("request_user_input_async"):
            # The model goes on with whatever does not need the answer, so the run waits only after that.
            self._open_question = _question(payload["tool_input"], self._open_question)
        return self._calls.before(payload)

    def verdict(self, status: int | None) -> StopReason | None:
        if self._failure and self._failure.kind == "limit":
            return replace(self._failure, reset_at=self._reset_of(self._failure))
        if not self._completed:
            return self._failure or StopReason("crash", "Codex ended without a result.")
        if not self._answered:
            return StopReason("crash", "Codex ended without asking the model. One of its hooks may have blocked it.")
        return self._open_question

    def suspected_limit(self) -> StopReason | None:
        return self._retries.limit

    def _read_item(self, stage: str, item: dict[str, Any]) -> list[AgentEvent] | None:
        kind = item.get("type")
        if kind == "error":
            message = item["message"]
            return [] if message.startswith(f"`{TRUST_ALL_HOOKS}`") else [Remarked(message)]
        if kind not in ("agent_message", *ITEMS, *_QUIET_ITEMS):
            return None
        events = self._note_answer()
        if kind in ITEMS and stage == "item.started":
            events += self._calls.started(item)
        elif kind in ITEMS and stage == "item.completed":
            events += self._calls.completed(item)
        elif kind == "agent_message" and stage == "item.completed":
            events.append(Said(item["text"].rstrip("\n") + "\n"))
        return events

    def _read_log(self, source: str, text: str) -> list[AgentEvent] | None:
        if source in ("codex_core::responses_retry", "codex_otel.trace_safe"):
            limit = self._retries.read(text, time.time())
            return [Stalled(limit)] if limit else []
        if source != "codex_core::tools::router":
            return [] if text.startswith(_ECHOES) else None
        error = text.removeprefix("error=")
        ended = self._calls.refused() if _NEVER_STARTED.match(error) or _FORBIDDEN.match(error) else []
        if _FORBIDDEN.match(error) or _UNAPPROVED.match(error):
            return [*ended, Remarked(f"Codex refused a call that its permissions do not allow: {error[:300]}", True)]
        return [*ended, Remarked(error)]

    def _note_answer(self) -> list[AgentEvent]:
        first = not self._answered
        self._answered = True
        self._retries.limit = None
        if self._hooked or not first:
            return []
        advice = f"If its version does not trust them, pass it {TRUST_ALL_HOOKS}."
        return [Remarked(f"Codex did not run the hooks that journal each call. {advice}", lasting=True)]

    def _stall_in(self, notice: str) -> list[AgentEvent]:
        if not (retry := _RECONNECTING.fullmatch(notice)):
            return []
        stop_reason = self._stop_reason_of(retry[1])
        if stop_reason.kind == "limit":
            # The log tells of the same wait, before or after this, and knows its length.
            logged = self._retries.limit
            self._retries.limit = logged if logged and stop_reason.reset_at is None else stop_reason
            return [Stalled(self._retries.limit)]
        # What a WebSocket is refused may still be granted over HTTP, which Codex tries next.
        return [Stalled(stop_reason)] if stop_reason.kind == "login" and "url: ws" not in notice else []

    def _stop_reason_of(self, message: str) -> StopReason:
        return stop_reason_of(message, time.time(), self.start.environment.get("TZ"))

    def _reset_of(self, limit: StopReason) -> float | None:
        if "usage limit" not in limit.message:
            return limit.reset_at
        return exact_reset(self._rollout, limit.reset_at, time.time())


def _question(given: dict[str, Any], earlier: StopReason | None = None) -> StopReason:
    lines = [earlier.message] if earlier else []
    for asked in given["questions"]:
        choices = [option["label"] if isinstance(option, dict) else option for option in asked.get("options") or []]
        lines.append((asked.get("question") or asked["title"]) + (f" ({' / '.join(choices)})" if choices else ""))
    return StopReason("question", "\n".join(lines))
