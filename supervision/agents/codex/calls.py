"""Follow which of Codex's tool calls are in flight.

The hook before a call always fires. The one after it does not when the call fails or is turned down, or when a command
goes on in the background. The stream shows most of those ends, but under other ids, so the two are matched by what the
call does. A call that is turned down shows only in the log, with no id at all. In doubt a call stays open: then later
ones join its action, and none is credited with another's changes.
"""

import os
import re
import shlex
from collections import deque
from dataclasses import dataclass
from typing import Any

from takeback.supervision.agents import labels
from takeback.supervision.agents.events import AgentEvent, AgentToolCall, CallBegan, CallEnded, Unhooked

ITEMS = ("command_execution", "file_change", "mcp_tool_call")
_COMMAND, _PATCH, _MCP = ITEMS
_REMEMBERED = 256
_LONGEST_NAME = 500
_LONGEST_COMMAND = 200_000
"""shlex takes time quadratic in the length of a word, and no program can be given one as long as this."""
_VERBS = {"add": "Write", "update": "Edit", "delete": "Delete"}
_READS_ONLY = re.compile(
    r"(?!mcp__).*(view_image|update_plan|_goal|_agents?|agent_models|followup_task|send_(input|message)|_user_\w+|"
    r"mcp_resource\w*|sleep|curr_time|search|web_?run)"
)
_SANDBOX_DENIAL = re.compile(r"read-only file system|permission denied|operation not permitted", re.IGNORECASE)


@dataclass(frozen=True)
class _Work:
    """What the hooks and the stream both tell of a call."""

    kind: str | None
    """The type of its item in the stream."""
    digest: int = 0


_ALREADY_ENDED = _Work("ended")


@dataclass
class _Open:
    work: _Work
    subagent: str | None
    """Its calls never show in the stream."""
    shown: bool = False

    @property
    def awaits_item(self) -> bool:
        """Whether the stream has yet to show it."""
        return not (self.shown or self.subagent)

    def has_ended_before(self, later: _Work) -> bool:
        """Whether it must be over when a later call begins.

        Only commands and MCP calls overlap. A patch waits for all others, except commands in the background.
        """
        return self.work.kind in (_PATCH, None) or (later.kind == _PATCH and self.awaits_item)


class CodexCalls:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._open: dict[str, _Open] = {}
        self._running: dict[str, _Work | None] = {}
        """By the id of the item. None if no hook announced it."""
        self._ended_unseen: deque[_Work] = deque(maxlen=_REMEMBERED)
        self._refusals = 0

    def before(self, payload: dict[str, Any]) -> list[AgentEvent]:
        if parent := self._open.get(payload.get("parent_tool_use_id", "")):
            parent.work = _Work(_PATCH)  # Codex takes a patch out of a shell command, and applies it itself.
            return []
        call, work = self._announced(payload)
        subagent = payload.get("agent_id")
        siblings = ((name, earlier) for name, earlier in self._open.items() if earlier.subagent == subagent)
        over = [name for name, earlier in siblings if earlier.has_ended_before(work)]
        ended = self._end(over + list(self._open)[:-_REMEMBERED], ok=False)
        if not self._unshown():
            self._refusals = 0
        self._open[call.id] = _Open(work, subagent)
        return [*ended, CallBegan(call)]

    def after(self, payload: dict[str, Any]) -> list[AgentEvent]:
        name = payload.get("parent_tool_use_id") or payload["tool_use_id"]
        if not (call := self._open.get(name)):
            return []
        # Of two calls that do the same, the stream's item may have been taken for the other's.
        twin = next((other for other in self._open.values() if other.work == call.work and other.shown), None)
        if twin and call.awaits_item:
            call.shown = True
            twin.shown = False
        # The hook is not told a command's exit status, and the stream leaves out one that the sandbox made fail.
        unseen = call.work.kind == _COMMAND and not call.shown
        return self._end([name], ok=not (unseen and _SANDBOX_DENIAL.search(str(payload.get("tool_response")))))

    def started(self, item: dict[str, Any]) -> list[AgentEvent]:
        work = _work_of(item)
        waiting = [call for call in self._open.values() if call.awaits_item]
        same = [call for call in waiting if call.work == work]
        # A hook of the user's may have rewritten the call.
        alike = [call for call in waiting if call.work.kind == work.kind]
        if not same and work in self._ended_unseen:
            self._ended_unseen.remove(work)
            self._running[item["id"]] = _ALREADY_ENDED
        elif call := next(iter(same or alike), None):
            call.shown, self._running[item["id"]] = True, call.work
        else:
            self._running[item["id"]] = None
        if len(self._running) > _REMEMBERED:
            del self._running[next(iter(self._running))]
        return self._end_refused()

    def completed(self, item: dict[str, Any]) -> list[AgentEvent]:
        events = [] if item["id"] in self._running else self.started(item)
        work = self._running.pop(item["id"])
        ok = item.get("status") == "completed"
        if work is None:
            ran = ok or item.get("exit_code") not in (None, -1) or item.get("result") is not None
            return [*events, Unhooked(self._call_of(item), ok)] if ran else events
        twins = {name: call for name, call in self._open.items() if call.work == work and not call.subagent}
        if work in self._running.values() or not all(call.shown for call in twins.values()):
            return events
        return events + self._end(list(twins), ok)

    def refused(self) -> list[AgentEvent]:
        """Note that some call was turned down before it could start."""
        self._refusals += 1
        return self._end_refused()

    def _end_refused(self) -> list[AgentEvent]:
        unshown = self._unshown()
        if len(unshown) > self._refusals:
            return []
        self._refusals = 0
        return self._end(unshown, ok=False)

    def _unshown(self) -> list[str]:
        return [name for name, call in self._open.items() if call.work.kind and not call.shown]

    def _end(self, names: list[str], ok: bool) -> list[AgentEvent]:
        ended: list[AgentEvent] = []
        for name in dict.fromkeys(names):
            call = self._open.pop(name)
            if call.awaits_item:
                self._ended_unseen.append(call.work)  # The stream can lag behind the hooks.
            ended.append(CallEnded(name, ok))
        return ended

    def _announced(self, payload: dict[str, Any]) -> tuple[AgentToolCall, _Work]:
        name = payload["tool_use_id"]
        tool = payload["tool_name"]
        given = payload.get("tool_input")
        text = str(given.get("command", "")) if isinstance(given, dict) else ""
        is_patch = tool == "apply_patch" or (tool == "Bash" and text.startswith("apply_patch "))
        if is_patch:
            folder = payload.get("cwd", self._cwd)
            files = [(kind, os.path.join(folder, path)) for kind, path in labels.patched_files(text)]
            label = self._label_of_patch(files)
            paths = labels.written_paths(given, folder)
        else:
            label = labels.of_command(text) if tool == "Bash" else labels.of_tool(tool, given)
            paths = ()
        if tool == "Bash":
            work = _Work(_COMMAND, hash(text))
        elif tool.startswith("mcp__"):
            work = _mcp_work(tool)
        else:
            work = _Work(_PATCH if tool == "apply_patch" else None)
        return AgentToolCall(
            name, tool, label, bool(_READS_ONLY.fullmatch(tool[:_LONGEST_NAME])), text if tool == "Bash" else "", paths
        ), work

    def _call_of(self, item: dict[str, Any]) -> AgentToolCall:
        if item["type"] == _COMMAND:
            script = _script(item["command"])
            return AgentToolCall(item["id"], "Bash", labels.of_command(script), shell_line=script)
        if item["type"] == _PATCH:
            files = [(change["kind"], change["path"]) for change in item["changes"]]
            return AgentToolCall(
                item["id"], "apply_patch", self._label_of_patch(files), paths=tuple(path for _, path in files)
            )
        return AgentToolCall(item["id"], _mcp_tool(item), labels.of_tool(_mcp_tool(item), item.get("arguments")))

    def _label_of_patch(self, files: list[tuple[str, str]]) -> str:
        if not files:
            return "Apply a patch"
        named = [labels.of_file(_VERBS.get(kind, "Edit"), path, self._cwd) for kind, path in files[:3]]
        return ", ".join(named) + (f" and {len(files) - 3} more" if len(files) > 3 else "")


def _work_of(item: dict[str, Any]) -> _Work:
    if item["type"] == _COMMAND:
        return _Work(_COMMAND, hash(_script(item["command"])))
    return _mcp_work(_mcp_tool(item)) if item["type"] == _MCP else _Work(_PATCH)


def _mcp_tool(item: dict[str, Any]) -> str:
    return re.sub(r"\W", "_", f"mcp__{item['server']}__{item['tool']}")


def _mcp_work(tool: str) -> _Work:
    return _Work(_MCP, hash(tool))


def _script(command: str) -> str:
    """Extract what the model wrote from `/bin/bash -lc '…'`."""
    if len(command) > _LONGEST_COMMAND:
        return command
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else command
