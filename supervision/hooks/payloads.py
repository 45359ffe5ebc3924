"""Read the input of each interactive agent's hooks as one kind of event, and write the answer that it expects."""

import io
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from blake3 import blake3

from takeback.contract.bounded_parsing import parse_json
from takeback.store.system.plain_files import open_plain
from takeback.supervision.agents import labels
from takeback.supervision.agents.claude.calls import ClaudeCalls
from takeback.supervision.agents.codex.calls import CodexCalls
from takeback.supervision.agents.events import AgentEvent, AgentToolCall, CallBegan
from takeback.supervision.agents.gemini.calls import GeminiCalls
from takeback.supervision.agents.opencode.adapter import call_of

Kind = Literal["start", "prompt", "before", "asked", "after", "failed", "denied", "stop", "end"]

_COMMON: dict[str, Kind] = {
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PermissionRequest": "asked",
    "PostToolUse": "after",
    "Stop": "stop",
    "SessionEnd": "end",
}
EVENTS: dict[str, dict[str, Kind]] = {
    "claude": {**_COMMON, "PostToolUseFailure": "failed", "SessionStart": "start"},
    "codex": {**_COMMON, "Interrupt": "stop"},
    "gemini": {
        **{"BeforeAgent": "prompt", "BeforeTool": "before", "AfterTool": "after"},
        **{"AfterAgent": "stop", "SessionEnd": "end"},
    },
    "opencode": {
        **{"prompt": "prompt", "before": "before", "after": "after"},
        **{"failed": "failed", "denied": "denied", "idle": "stop"},
    },
}
_SHELLS = {"Bash", "PowerShell", "Monitor", "run_shell_command", "bash"}
_EDITORS = {"Write", "Edit", "MultiEdit", "NotebookEdit", "write_file", "replace", "write", "edit", "apply_patch"}
_WAITING = {"AskUserQuestion", "EnterPlanMode", "Skill", "ask_user", "question"}
"""They change nothing, and some wait for the person, who may edit meanwhile."""
_NOTIFICATION = re.compile(r"\s*<(task-notification|subagent_notification)>")
_OUR_TOOL = re.compile(r"(mcp__?)?takeback__?")
_MOST_PATHS = 50
_TRANSCRIPT_TAIL = 16 << 20


@dataclass(frozen=True)
class HookEvent:
    agent: str
    name: str
    payload: dict[str, Any]
    workspace: str

    @property
    def kind(self) -> Kind:
        return EVENTS[self.agent][self.name]

    @property
    def conversation(self) -> str:
        return blake3(json.dumps([self.agent, self.payload["session_id"], self.workspace]).encode()).hexdigest(12)

    @property
    def subagent(self) -> str | None:
        return str(self.payload.get("agent_id") or "") or None

    @property
    def prompt(self) -> str:
        return str(self.payload.get("prompt") or "")

    @property
    def begins_turn(self) -> bool:
        """Whether this is a person's prompt.

        An agent also prompts itself, when something ends that it has left in the background.
        """
        return self.kind == "prompt" and not self.subagent and not _NOTIFICATION.match(self.prompt)

    @property
    def call(self) -> AgentToolCall:
        payload = self.payload
        tool = self.payload["tool_name"]
        # Some hooks carry no id. Codex also announces a patch that it takes out of a shell command.
        given = payload.get("parent_tool_use_id") or payload.get("tool_use_id") or [tool, self._arguments]
        id = blake3(json.dumps([self.conversation, given], sort_keys=True).encode()).hexdigest(8)
        events: list[AgentEvent]
        if self.agent == "claude":
            events = ClaudeCalls(self.workspace).began({**payload, "tool_use_id": id})
        elif self.agent == "codex":
            events = CodexCalls(self.workspace).before({**payload, "tool_use_id": id})
        elif self.agent == "gemini":
            events = GeminiCalls(self.workspace).began(tool, self._arguments)
        else:
            events = [CallBegan(call_of(id, tool, self._arguments, self.workspace))]
        call = next(each.call for each in events if isinstance(each, CallBegan))
        return AgentToolCall(id, tool, call.label, call.reads_only or tool in _WAITING)

    @property
    def is_our_tool(self) -> bool:
        """Whether the tool is one of takeback's. The MCP server journals those itself, and refuses what it must."""
        return bool(_OUR_TOOL.match(self.payload.get("tool_name", "")))

    @property
    def command(self) -> str | None:
        command = self._arguments.get("command")
        return command if self.payload["tool_name"] in _SHELLS and isinstance(command, str) else None

    @property
    def cwd(self) -> str:
        return str(self.payload.get("cwd") or self.workspace)[:4096]

    @property
    def paths(self) -> list[str] | None:
        """All that the call can write, if its arguments tell."""
        tool = self.payload["tool_name"]
        cwd = self.cwd
        full = labels.written_paths(self._arguments, cwd) if tool in _EDITORS else ()
        if not 0 < len(full) <= _MOST_PATHS:
            return None
        if self.agent == "gemini" and not os.path.exists(full[0]) and tool == "replace":
            return None  # It looks for a file of that name elsewhere.
        links = (os.path.join(os.path.realpath(folder), name) for folder, name in map(os.path.split, full))
        return sorted({*links, *map(os.path.realpath, full)})

    @property
    def ok(self) -> bool:
        return self.kind == "after" and not self._response.get("error")

    @property
    def goes_on_in_background(self) -> bool:
        return bool(self._response.get("backgroundTaskId")) or self.payload["tool_name"] == "Monitor"

    @property
    def duration_ns(self) -> int | None:
        """How long the call ran, without the wait for approval."""
        duration = self.payload.get("duration_ms")
        return int(duration * 10**6) if self.agent == "claude" and isinstance(duration, int | float) else None

    @property
    def transcript(self) -> tuple[str, int] | None:
        """The path and present size of Claude Code's transcript.

        It runs no hook when a call is denied or interrupted, but writes the result there.
        """
        path = self.payload.get("transcript_path")
        if self.agent != "claude" or not isinstance(path, str):
            return None
        if self.subagent:
            path = f"{path.removesuffix('.jsonl')}/subagents/agent-{self.subagent}.jsonl"
        return path, os.path.getsize(path) if os.path.isfile(path) else 0

    def answer(self, context: str = "", warning: str = "", refusal: str = "") -> str:
        """Return what the hook prints. `context` is for the model, and `warning` for the person."""
        answer: dict[str, Any] = {"systemMessage": warning} if warning and self.kind != "end" else {}
        specific = {"additionalContext": context} if context else {}
        if refusal and self.agent in ("gemini", "opencode"):
            answer |= {"decision": "deny", "reason": refusal}
        elif refusal:
            specific = {"permissionDecision": "deny", "permissionDecisionReason": refusal}
        if specific:
            answer["hookSpecificOutput"] = {"hookEventName": self.name, **specific}
        return json.dumps(answer) if answer else ""

    @property
    def _arguments(self) -> dict[str, Any]:
        arguments = self.payload.get("tool_input")
        return arguments if isinstance(arguments, dict) else {}

    @property
    def _response(self) -> dict[str, Any]:
        response = self.payload.get("tool_response")
        return response if isinstance(response, dict) else {}


def ended_at(path: str, offset: int, tool_use_id: str) -> int | None:
    """Find when the result of one of Claude Code's calls was written."""
    with suppress(OSError), open_plain(path) as file:
        # This is asked again and again while the call is open, so its result is among the latest lines.
        file.seek(max(offset, file.seek(0, os.SEEK_END) - _TRANSCRIPT_TAIL))
        lines = io.BytesIO(file.read(_TRANSCRIPT_TAIL))
        for line in filter(lambda line: b'"tool_result"' in line, lines):
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                entry = parse_json(line.decode(errors="replace"))
                if any(block.get("tool_use_id") == tool_use_id for block in entry["message"]["content"]):
                    return int(datetime.fromisoformat(entry["timestamp"]).timestamp() * 10**9)
    return None
