"""Follow Gemini CLI's tool calls.

Its hooks carry no ids, and its stream gives results only once a whole batch is over.
"""

import json
from typing import Any

from takeback.supervision.agents import labels
from takeback.supervision.agents.events import AgentEvent, AgentToolCall, CallBegan, CallEnded, Remarked, Unhooked

_EDITS = {"write_file": "Write", "replace": "Edit"}
_SUBAGENT = "invoke_agent"
_READERS = {
    *("read_file", "read_many_files", "list_directory", "glob", "grep_search", "google_web_search", "web_fetch"),
    *("get_internal_docs", "activate_skill", "write_todos", "update_topic", "complete_task", _SUBAGENT),
    *("read_mcp_resource", "list_mcp_resources", "enter_plan_mode", "exit_plan_mode"),
}
_DENIED = "policy_violation"
_NEVER_RAN = ("invalid_tool_params", "tool_not_registered", _DENIED)
_MOST_REMEMBERED = 1000


class GeminiCalls:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._count = 0
        self._running: dict[AgentToolCall, int] = {}
        """Each with a hash of its input, by which the hook after it is recognised."""
        self._batch: dict[str, AgentToolCall] = {}
        """What the stream announced, by the stream's ids. A subagent's calls are not there."""
        self._batch_hooked = False

    def began(self, tool: str, arguments: dict[str, Any]) -> list[AgentEvent]:
        # Edits run alone, so whatever seems to run beside one was denied, after which there is no hook.
        tools = {tool, *(call.tool for call in self._running)}
        denied = self._end_all() if _SUBAGENT not in tools and not tools.isdisjoint(_EDITS) else []
        self._count += 1
        call = self._describe(f"call-{self._count}", tool, arguments)
        self._running[call] = _hash(arguments)
        self._batch_hooked = True
        return [*denied, CallBegan(call)]

    def ended(self, tool: str, arguments: dict[str, Any], ok: bool) -> list[AgentEvent]:
        alike = [call for call in self._running if call.tool == tool]
        if not alike:
            return []
        # A hook of the user's may have changed the input.
        wanted = _hash(arguments)
        call = next((call for call in alike if self._running[call] == wanted), alike[0])
        del self._running[call]
        return [CallEnded(call.id, ok)]

    def announced(self, id: str, tool: str, arguments: dict[str, Any]) -> None:
        if not self._batch:
            self._batch_hooked = False
        if len(self._batch) >= _MOST_REMEMBERED:
            del self._batch[next(iter(self._batch))]
        self._batch[id] = self._describe(id, tool, arguments)

    def reported(self, id: str, error: str | None) -> list[AgentEvent]:
        events = self._end_all()
        if call := self._batch.pop(id, None):
            if error == _DENIED:
                events.append(Remarked(f"Gemini CLI's policy denied: {call.label}", lasting=True))
            elif not self._batch_hooked and error not in _NEVER_RAN:
                events.append(Unhooked(call, ok=error is None))
        return events

    def _end_all(self) -> list[AgentEvent]:
        ended = self._running
        self._running = {}
        return [CallEnded(call.id, ok=False) for call in ended]

    def _describe(self, id: str, tool: str, arguments: dict[str, Any]) -> AgentToolCall:
        path = arguments.get("file_path")
        command = arguments.get("command")
        if tool == "run_shell_command" and isinstance(command, str):
            label = labels.of_command(command)
        elif (tool in _EDITS or tool == "read_file") and isinstance(path, str):
            label = labels.of_file(_EDITS.get(tool, "Read"), path, self._cwd)
        else:
            label = labels.of_tool(tool, arguments)
        line = labels.shell_line(arguments) if tool == "run_shell_command" else ""
        paths = labels.written_paths(arguments, self._cwd) if tool in _EDITS else ()
        return AgentToolCall(id, tool, label, tool in _READERS, line, paths)


def _hash(arguments: dict[str, Any]) -> int:
    return hash(json.dumps(arguments, sort_keys=True))
