"""Follow Claude Code's tool calls, of which both its hooks and its stream tell."""

from dataclasses import dataclass
from typing import Any

from takeback.supervision.agents import labels
from takeback.supervision.agents.events import AgentEvent, AgentToolCall, CallBegan, CallEnded, Unhooked

_MOST_OPEN = 1000
_FILE_VERBS = {"Read": "Read", "Write": "Write", "Edit": "Edit", "MultiEdit": "Edit", "NotebookEdit": "Edit"}
_SHELLS = ("Bash", "PowerShell", "Monitor")
_READING = {
    *("Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch", "ToolSearch", "ExitPlanMode"),
    *("Agent", "Task", "ListAgents", "Workflow", "TaskOutput", "BashOutput"),
    *("TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"),
}


@dataclass
class _Open:
    call: AgentToolCall
    hooked: bool = False
    in_background: bool = False
    """Its result and its hook come at once, but it runs until its task ends."""


class ClaudeCalls:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._open: dict[str, _Open] = {}

    def requested(self, block: dict[str, Any]) -> None:
        self._note(self._call(block["id"], block["name"], block.get("input")))

    def began(self, payload: dict[str, Any]) -> list[AgentEvent]:
        entry = self._note(self._call(payload["tool_use_id"], payload["tool_name"], payload.get("tool_input")))
        entry.hooked = True
        return [CallBegan(entry.call)]

    def ended(self, payload: dict[str, Any], ok: bool) -> list[AgentEvent]:
        call_id = payload["tool_use_id"]
        response = payload.get("tool_response")
        if isinstance(response, dict) and response.get("backgroundTaskId"):
            self.went_to_background(call_id)
        entry = self._open.get(call_id)
        return [] if entry and entry.in_background else [CallEnded(call_id, ok)]

    def went_to_background(self, call_id: str) -> None:
        if (entry := self._open.get(call_id)) and entry.hooked:
            entry.in_background = True

    def task_ended(self, call_id: str, ok: bool) -> list[AgentEvent]:
        if not (entry := self._open.get(call_id)) or not entry.in_background:
            return []
        entry.in_background = False
        return [CallEnded(call_id, ok)]

    def answered(self, block: dict[str, Any], notes: dict[str, Any]) -> list[AgentEvent]:
        call_id = block["tool_use_id"]
        ok = not block.get("is_error")
        entry = self._open.get(call_id)
        if entry and entry.in_background:
            return []
        self._open.pop(call_id, None)
        ran_unhooked = entry and not entry.hooked and (ok or _ran(block, notes))
        if entry and ran_unhooked:
            return [Unhooked(entry.call, ok)]
        return [CallEnded(call_id, ok)]

    def label(self, tool: str, arguments: object) -> str:
        match arguments:
            case {"command": str(command)} if tool in _SHELLS:
                return labels.of_command(command)
            case {"file_path": str(path)} | {"notebook_path": str(path)} if tool in _FILE_VERBS:
                return labels.of_file(_FILE_VERBS[tool], path, self._cwd)
        return labels.of_tool(tool, arguments)

    def _call(self, call_id: str, tool: str, arguments: object) -> AgentToolCall:
        line = labels.shell_line(arguments) if tool in _SHELLS else ""
        paths = labels.written_paths(arguments, self._cwd) if tool in _FILE_VERBS else ()
        return AgentToolCall(call_id, tool, self.label(tool, arguments), tool in _READING, line, paths)

    def _note(self, call: AgentToolCall) -> _Open:
        if len(self._open) >= _MOST_OPEN:
            del self._open[next(iter(self._open))]
        return self._open.setdefault(call.id, _Open(call))


def _ran(failed: dict[str, Any], notes: dict[str, Any]) -> bool:
    """Whether a failed call really ran.

    A call that was invalid, denied or cancelled has an error for its result too.
    """
    match notes:
        case {"permission_decision": {"decision": "accept"}}:
            return "non_execution_kind" not in notes
    return isinstance(content := failed.get("content"), str) and content.startswith("Exit code ")
