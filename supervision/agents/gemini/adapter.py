"""Read the output and the hooks of Gemini CLI, run with `--output-format stream-json` from a stand-in home."""

import re
import time
from typing import Any

from takeback.contract.bounded_parsing import parse_json
from takeback.contract.names import TroubleKind
from takeback.contract.text import without_escapes
from takeback.supervision.agents import yargs
from takeback.supervision.agents.adapter import Adapter, Invocation, Start
from takeback.supervision.agents.events import AgentEvent, Concluded, Identified, Remarked, Said, Stalled, StopReason
from takeback.supervision.agents.gemini.calls import GeminiCalls
from takeback.supervision.agents.gemini.home import StandInHome
from takeback.supervision.agents.reset_times import reset_time

_REFUSED = {
    ("-o", "--output-format", "--acp", "--experimental-acp"): "takeback reads its stream-json output",
    ("-r", "--resume", "--session-id", "--session-file"): "takeback keeps track of the conversation",
    ("-p", "--prompt", "-i", "--prompt-interactive"): "takeback gives it the prompt",
    ("-w", "--worktree"): "it would work outside the workspace that takeback journals",
}
_PERMISSION_FLAGS = ("-y", "--yolo", "--approval-mode", "--allowed-tools", "--policy")

_NOT_AUTHENTICATED, _BAD_INPUT = 41, 42
_KINDS: dict[int | None, TroubleKind] = {
    _NOT_AUTHENTICATED: "login",
    **{status % 256: "login" for status in (401, 402, 403)},
    **{status % 256: "limit" for status in (429, 499, 503, 529)},
}
"""After an error of the API, the exit status is what is left of the HTTP status in a byte."""

_GONE = re.compile(r"Error resuming session: (No previous sessions found|Invalid session identifier)")
_CANNOT_PAY = re.compile(r"\bspend(ing)? cap\b|prepayment credits are depleted", re.IGNORECASE)
_BAD_KEY = re.compile(r"API[ _]key (not valid|expired|not found)|API_KEY_INVALID", re.IGNORECASE)
_TOO_LONG = re.compile(r"input token count.{0,200} exceeds|exceeds the maximum number of tokens", re.IGNORECASE)
_RETRY = re.compile(r"Attempt \d+ failed(?:: (?P<quota>.+)| with status (?P<status>429|499|503|529)\. Retrying)")
"""It gives a cause only for a limit, or for its last attempt."""
_API_ERROR = re.compile(r"\[API Error: (.*)\]", re.DOTALL)
_STARTUP_ERROR = re.compile(r"(?!\s|\[?warn).*(error|unknown|invalid|must|please|cannot|failed)", re.IGNORECASE)
_EXIT_CODE = re.compile(r"\nExit Code: \d+\n(.*\n){0,2}Process Group PGID: \d+\s*(</\w+>)?$")
_LONGEST = 500


class Gemini(Adapter):
    install_help = "Install it with `npm install -g @google/gemini-cli`."
    login_help = "Run `gemini` and sign in, or set GEMINI_API_KEY."

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._program = start.settings.command or ["gemini"]
        self._home = StandInHome(start)
        self._calls = GeminiCalls(start.cwd)
        self._conversation: str | None = None
        self._result: str | None = None
        self._error = ""
        """From the stream."""
        self._startup_error = ""
        """The first error on standard error before the stream began, which no model or tool can have written."""
        self._gone = False
        self._line_open = False
        self._request_due = False
        """The model has yet to be sent the prompt, or the latest results. Only hooks can tell."""
        self._hooked = False

    def invocation(self) -> Invocation:
        start = self.start
        yargs.refuse("gemini", start.arguments, _REFUSED)
        command = [*self._program, "--output-format", "stream-json", "--skip-trust"]
        if start.conversation:
            command += ["--resume", start.conversation]
        environment = self._home.prepare(grant=not yargs.given(start.arguments, *_PERMISSION_FLAGS))
        # It takes such a prompt for a command of its own, and leaves it out when it resumes the conversation.
        lead = "Prompt: " if start.prompt.lstrip().startswith(("/", "?")) else ""
        return Invocation([*command, *yargs.with_model(start)], environment, lead + start.prompt)

    def permissions(self) -> str:
        trust = "It trusts this folder for the run (--skip-trust)."
        if flags := yargs.given(self.start.arguments, *_PERMISSION_FLAGS):
            return f"Gemini CLI may do what `{' '.join(flags)}` and its settings allow without asking. {trust}"
        return (
            "Gemini CLI may edit files and run shell commands, except what your settings forbid and what it always "
            f"asks about, such as `rm -rf` or an edit of a build file. {trust}"
        )

    def open_command(self, conversation: str) -> list[str]:
        return [*self._home.prefix_to_open(), *self._program, "--resume", conversation]

    def read(self, line: str) -> list[AgentEvent] | None:
        try:
            event = parse_json(line)
        except ValueError:
            return None
        match event:
            case {"type": "message", "role": "assistant", "content": str(text)}:
                self._request_due = False
                self._error = ""
                self._line_open = not text.endswith("\n") if text else self._line_open
                return [Said(text)] if text else []
            case {"type": "message", "role": "user"}:
                self._request_due = True
                return []
            case {"type": "init", "session_id": str(conversation)}:
                self._conversation = conversation
                return [Identified(conversation)]
            case {"type": "tool_use", "tool_id": str(id), "tool_name": str(tool), "parameters": dict(arguments)}:
                self._calls.announced(id, tool, arguments)
                return self._end_line()
            case {"type": "tool_result", "tool_id": str(id), "status": status}:
                error = event.get("error") or {}
                self._request_due = True
                if error.get("type") == "stop_execution":
                    self._error = f"A hook stopped Gemini CLI: {error.get('message')}"
                return self._calls.reported(id, None if status == "success" else error.get("type", "error"))
            case {"type": "error", "message": str(message)}:
                # A loop, a blocked prompt or an invalid reply. Unless the model speaks again, it ended the turn.
                self._error = message
                return [*self._end_line(), Remarked(message)]
            case {"type": "result", "status": str(result)}:
                self._result = result
                self._error = str((event.get("error") or {}).get("message") or self._error)
                return [*self._end_line(), Concluded()]
        return None

    def _end_line(self) -> list[AgentEvent]:
        """End the model's open line of text. Text comes in chunks, and the last has no line end."""
        was_open = self._line_open
        self._line_open = False
        return [Said("\n")] if was_open else []

    def read_error(self, line: str) -> list[AgentEvent] | None:
        if self._conversation is None:
            self._gone = self._gone or bool(_GONE.search(line))
            line = without_escapes(line[:_LONGEST])
            if not self._startup_error and _STARTUP_ERROR.match(line):
                self._startup_error = line
        elif (retry := _RETRY.match(line)) and not line.endswith("Max attempts reached"):
            message = retry["quota"] or f"The API answered with status {retry['status']}."
            return [Remarked(line), Stalled(StopReason("limit", message[:_LONGEST]))]
        return None

    def hook(self, event: str, payload: dict[str, Any]) -> list[AgentEvent]:
        if event == "BeforeModel":
            self._request_due = False
            return []
        conversation = payload["session_id"]
        if self._conversation not in (None, conversation):
            return []  # Another Gemini CLI, which a shell command started. That call covers it.
        if event == "BeforeAgent":
            self._hooked = True
            return [Identified(conversation)]
        tool = payload["tool_name"]
        arguments = payload.get("tool_input") or {}
        if event == "BeforeTool":
            return self._calls.began(tool, arguments)
        response = payload.get("tool_response") or {}
        failed = response.get("error") or _EXIT_CODE.search(str(response.get("llmContent"))[-_LONGEST:])
        return self._calls.ended(tool, arguments, ok=not failed)

    def verdict(self, status: int | None) -> StopReason | None:
        has_no_such_conversation = self._conversation is None and self._gone and status == _BAD_INPUT
        if has_no_such_conversation:
            return StopReason("gone", "Gemini CLI has no such conversation.")
        reports_success = self._result == "success" and not self._error and not status
        if reports_success:
            # When it reckons that a request will not fit, it sends nothing and reports success.
            unsent = self._hooked and self._request_due
            return StopReason("context", "Gemini CLI stopped short of a request too long to send.") if unsent else None
        message = _plain(self._error) or (self._startup_error if self._conversation is None else "")
        kind = self._kind(status)
        reset_at = reset_time(self._error, time.time(), self.start.environment.get("TZ")) if kind == "limit" else None
        return StopReason(kind, message or "Gemini CLI ended without a result.", reset_at)

    def _kind(self, status: int | None) -> TroubleKind:
        names_the_account = _CANNOT_PAY.search(self._error) or _BAD_KEY.search(self._error)
        if status == _NOT_AUTHENTICATED or names_the_account:
            return "login"
        if _TOO_LONG.search(self._error):
            return "context"
        # With no result, such a status may be a shell's way to report a signal.
        return _KINDS.get(status, "crash") if self._result == "error" else "crash"


def _plain(error: str) -> str:
    """Strip the advice that follows an error of the API, which is for someone at Gemini CLI's own prompt."""
    inner = _API_ERROR.match(error)
    return " ".join((inner[1] if inner else error)[:_LONGEST].split())
