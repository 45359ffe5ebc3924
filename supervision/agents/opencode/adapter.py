"""Read the output and the hooks of opencode, run with `run --format json` and a plugin that runs the hook."""

import json
import re
from typing import Any

from takeback.contract.bounded_parsing import parse_json
from takeback.contract.text import without_escapes
from takeback.supervision.agents import labels, yargs
from takeback.supervision.agents.adapter import Adapter, Invocation, Start
from takeback.supervision.agents.events import (
    AgentEvent,
    AgentToolCall,
    CallBegan,
    CallEnded,
    Concluded,
    Identified,
    Remarked,
    Said,
    StopReason,
    Unhooked,
)
from takeback.supervision.agents.jsonc import settings_in
from takeback.supervision.agents.opencode import errors, plugin

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_REFUSED = {
    ("--format", "-i", "--interactive", "--mini"): "takeback reads its JSON output",
    ("-c", "--continue", "-s", "--session", "--fork"): "takeback keeps track of the conversation",
    ("--pure", "--attach"): "it would run without takeback's plugin",
    ("--dir",): "it works in the folder where takeback was started",
}
_APPROVING_FLAGS = ("--auto", "--yolo", "--dangerously-skip-permissions")

_FILE_VERBS = {"write": "Write", "edit": "Edit", "read": "Read"}
_READERS = {"read", "glob", "grep", "list", "lsp", "webfetch", "websearch", "todowrite", "skill", "task", "invalid"}
_NEVER_RAN = re.compile(r"The user (rejected|has specified a rule)|.*(invalid arguments|unavailable tool)")

_ASKED = re.compile(r"!\s*permission requested: (.+?)(?:; auto-rejecting)?$")
_LONGEST = 500


class Opencode(Adapter):
    install_help = "Install it with `npm install -g opencode-ai`."
    login_help = "Run `opencode auth login`, or set the provider's API key."

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._program = start.settings.command or ["opencode"]
        self._conversation: str | None = None
        self._hooked = False
        self._stop_reason: StopReason | None = None
        """The error that ended the last step. It may yet compact, or otherwise go on."""
        self._recovered = False
        self._finish: str | None = None
        """Why the last step ended, unless one is under way."""
        self._rejected = ""
        """A call of the last step that needed a permission."""
        self._asked = ""
        """The last permission that was needed, in the terms of its settings."""
        self._startup_error = ""

    def invocation(self) -> Invocation:
        start = self.start
        yargs.refuse("opencode", start.arguments, _REFUSED)
        command = [*self._program, "run", "--format", "json"]
        if start.conversation:
            command += ["--session", start.conversation]
        config = settings_in(start.environment.get(_CONFIG, ""), _CONFIG)
        plugin_file = start.folder / "takeback.js"
        start.folder.mkdir(parents=True, exist_ok=True)
        plugin_file.write_text(plugin.source(start.hook))
        config["plugin"] = [*config.get("plugin", []), plugin_file.as_uri()]
        # It works in PWD, whatever its real folder is.
        environment = {_CONFIG: json.dumps(config), "PWD": start.cwd, plugin.OWNER: ""}
        return Invocation([*command, *yargs.with_model(start)], environment, start.prompt)

    def permissions(self) -> str:
        if flags := yargs.given(self.start.arguments, *_APPROVING_FLAGS):
            return f"opencode may do whatever its settings do not deny ({flags[0]})."
        return (
            "opencode may do what its settings allow: by default, edit files in the project and run shell commands. "
            "Where they say to ask, as they do by default for paths outside it, the run waits for you."
        )

    def open_command(self, conversation: str) -> list[str]:
        return [*self._program, "--session", conversation]

    def read(self, line: str) -> list[AgentEvent] | None:
        try:
            event = parse_json(line)
        except ValueError:
            return None
        events = self._events_in(event)
        return None if events is None else [*self._identify(event.get("sessionID")), *events]

    def _identify(self, conversation: str | None) -> list[AgentEvent]:
        """Report the first conversation, which is the run's own. Later ones are those of subagents."""
        if self._conversation or not conversation:
            return []
        self._conversation = conversation
        return [Identified(conversation)]

    def _events_in(self, event: object) -> list[AgentEvent] | None:
        match event:
            case {"type": "step_start"}:
                self._recovered = self._recovered or self._stop_reason is not None
                self._stop_reason = None
                self._finish = None
                self._rejected = ""
                return []
            case {"type": "step_finish", "part": {"reason": str(reason)}}:
                self._finish = reason
                return []
            case {"type": "text", "part": {"text": str(text)} as part}:
                return [Said(text.rstrip("\n") + "\n")] if text.strip() and not part.get("synthetic") else []
            case {"type": "reasoning"}:
                return []
            case {"type": "tool_use", "part": dict(part)}:
                return self._reported(part)
            case {"type": "error", "error": dict(error)}:
                stop_reason = errors.stop_reason_in(error, self.start.environment.get("TZ"))
                if self._stop_reason is None or stop_reason.kind != "crash":  # A vague error may follow the real one.
                    self._stop_reason = stop_reason
                return [Remarked(stop_reason.message)]
            case {"type": "takeback_failed", "call": dict(call)}:
                return [CallEnded(_id_of(call), ok=False)]
            case {"type": "takeback_retry", "retry": dict(retry)}:
                return errors.events_of_retry(retry)
            case {"type": "takeback_cause", "session": session, "error": dict(error)}:
                if session == self._conversation and self._stop_reason is None:
                    self._stop_reason = errors.stop_reason_in(error, self.start.environment.get("TZ"))
                return []
            case {"type": "takeback_idle", "session": session}:
                return [Concluded()] if session == self._conversation else []
        return None

    def _reported(self, part: dict[str, Any]) -> list[AgentEvent]:
        state = part["state"]
        call = self._describe(part, state.get("input"))
        ok = state["status"] == "completed" and not (state.get("metadata") or {}).get("exit")
        error = state.get("error", "")[:_LONGEST]
        if error.startswith("The user rejected permission"):
            self._rejected = call.label
        never_ran = call.tool == "invalid" or _NEVER_RAN.match(error)
        if self._hooked or never_ran:
            return [CallEnded(call.id, ok)]
        return [Unhooked(call, ok)]

    def read_error(self, line: str) -> list[AgentEvent] | None:
        line = without_escapes(line[:_LONGEST])
        if asked := _ASKED.match(line):
            self._asked = asked[1]
            return [Remarked(f"opencode was refused a permission that it has to ask for: {asked[1]}", lasting=True)]
        if line.startswith("Error: "):
            self._startup_error = line.removeprefix("Error: ")
        return None

    def hook(self, event: str, payload: dict[str, Any]) -> list[AgentEvent]:
        if event == "prompt":
            self._hooked = True
            return self._identify(payload["sessionID"])
        if event == "before":
            return [CallBegan(self._describe(payload, payload.get("args")))]
        return [CallEnded(_id_of(payload), payload["ok"])]

    def _describe(self, call: dict[str, Any], arguments: object) -> AgentToolCall:
        return call_of(_id_of(call), call["tool"], arguments, self.start.cwd)

    def verdict(self, status: int | None) -> StopReason | None:
        if self._stop_reason:
            return self._stop_reason
        has_no_such_conversation = self._conversation is None and self._startup_error == "Session not found"
        if has_no_such_conversation and self.start.conversation:
            return StopReason("gone", "opencode has no such conversation.")
        stopped_for_permission = self._finish == "tool-calls" and self._rejected and not status
        if stopped_for_permission:
            return StopReason(
                "question",
                f"opencode needs permission for: {self._rejected}. Allow {self._asked or 'it'} under `permission` in "
                "its settings and tell it to go on, or tell it what to do instead.",
            )
        if self._finish in ("length", "content-filter", "error"):
            return StopReason("crash", f"The model's reply was cut short ({self._finish}).")
        # After an error it exits with 1, even if it went on to finish.
        exited_well = not status or (status == 1 and self._recovered)
        if self._finish not in (None, "tool-calls") and exited_well:
            return None
        return StopReason("crash", self._startup_error or "opencode ended without finishing its turn.")


def call_of(id: str, tool: str, arguments: object, cwd: str) -> AgentToolCall:
    match arguments:
        case {"command": str(command)} if tool == "bash":
            label = labels.of_command(command)
        case {"filePath": str(path)} if tool in _FILE_VERBS:
            label = labels.of_file(_FILE_VERBS[tool], path, cwd)
        case {"patchText": str(patch)} if named := labels.patched_files(patch):
            more = f" and {len(named) - 1} more" if named[1:] else ""
            label = labels.of_file("Edit", named[0][1], cwd) + more
        case _:
            label = labels.of_tool(tool, arguments)
    line = labels.shell_line(arguments) if tool == "bash" else ""
    written = labels.written_paths(arguments, cwd) if tool in _FILE_VERBS or tool.endswith("patch") else ()
    return AgentToolCall(id, tool, label, tool in _READERS, line, written)


def _id_of(call: dict[str, Any]) -> str:
    """Return a call's id with its conversation's, since some providers number the calls of each from the start."""
    return f"{call['sessionID']}/{call['callID']}"
