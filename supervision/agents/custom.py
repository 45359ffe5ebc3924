"""The adapter for an agent that a policy describes by its commands and the meanings of its exit statuses."""

import os
import re
import shlex
import time
import uuid
from collections import deque
from pathlib import Path
from typing import Any, cast

from takeback.contract.errors import TakebackError
from takeback.contract.names import TroubleKind
from takeback.contract.policy.placeholders import fill, used_in
from takeback.contract.text import MESSAGE_LIMIT
from takeback.supervision.agents.adapter import Adapter, Invocation, Start
from takeback.supervision.agents.events import AgentEvent, AgentToolCall, CallBegan, CallEnded, Said, StopReason
from takeback.supervision.agents.reset_times import reset_time

_LAST_LINES = 10
_LINES_OF_A_QUESTION = 100
"""Nothing marks where it begins, so it is the end of what the agent printed."""
_LONGEST_LINE = 4000
_LONGEST_ARGUMENT = 128_000
"""Linux refuses a little more."""
_STYLING = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_HOOK_SCRIPT = """\
#!/bin/sh
case "$1" in
  before | after) {hook} "$1" || exit 2 ;;
  *) echo 'Usage: "$TAKEBACK_HOOK" before|after, with {{"id": "..."}} on standard input.' >&2; exit 2 ;;
esac
"""


class Custom(Adapter):
    install_help = "Install it, or correct its `command` in the policy."
    login_help = "Log in with the agent's own program."

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self.conversation = (start.conversation or str(uuid.uuid4())) if start.settings.resume else None
        # Each launch has files of its own, so that what is left of an old one cannot reach this one's hook.
        self._launch = uuid.uuid4().hex[:12]
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._question: deque[str] = deque(maxlen=_LINES_OF_A_QUESTION)

    def invocation(self) -> Invocation:
        start = self.start
        settings = self.start.settings
        command = settings.resume if start.conversation and settings.resume else settings.command
        model_args = settings.model_args if start.model else []
        wanted = used_in([*command, *model_args])
        self._check(wanted)
        values = {"prompt": start.prompt, "conversation": self.conversation or "", "model": start.model or ""}
        if "prompt_file" in wanted:
            values["prompt_file"] = str(self._write("prompt", start.prompt, 0o600))
        hook = self._write("hook", _HOOK_SCRIPT.format(hook=shlex.join(start.hook)), 0o700)
        return Invocation(
            [*fill(command, values), *start.arguments, *fill(model_args, values)],
            {"TAKEBACK_HOOK": str(hook)},
            "" if wanted & {"prompt", "prompt_file"} else start.prompt,
        )

    def _check(self, wanted: set[str]) -> None:
        prompt = self.start.prompt
        model = self.start.model
        if "model" in wanted and not model:
            raise TakebackError("bad_arguments", "The agent's command has {model}, but the policy gives no `models`.")
        if model and "model" not in used_in([*self.start.settings.command, *self.start.settings.model_args]):
            raise TakebackError("bad_arguments", f"The agent cannot be told to use {model}: it has no `model_args`.")
        if "prompt" in wanted and not _fits_an_argument(prompt):
            why = "The prompt cannot be an argument: it is over 128 kB, or has a NUL character."
            raise TakebackError("bad_arguments", f"{why} Use {{prompt_file}} in the agent's command.")

    def _write(self, name: str, text: str, mode: int) -> Path:
        self.start.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.start.folder / f"{name}-{self._launch}"
        path.touch(mode)
        path.write_bytes(os.fsencode(text))
        return path

    def permissions(self) -> str:
        return "It may do whatever its command and its own settings allow; takeback grants and withholds nothing."

    def open_command(self, conversation: str) -> list[str]:
        command = self.start.settings.open
        model = self.start.model
        if not model and "model" in used_in(command):
            return []
        return fill(command, {"conversation": conversation, "model": model or ""})

    def read(self, line: str) -> list[AgentEvent]:
        self._keep(line)
        return [Said(line + "\n")]

    def read_error(self, line: str) -> None:
        self._keep(line)

    def _keep(self, line: str) -> None:
        self._question.append(line)
        if line and not line.isspace():
            self._last_lines.append(line[:_LONGEST_LINE])

    def hook(self, event: str, payload: dict[str, Any]) -> list[AgentEvent]:
        call = payload.get("id")
        if type(call) not in (str, int) or call == "":
            raise ValueError('it needs an "id"')
        if event == "after":
            return [CallEnded(str(call), payload.get("ok") not in (False, "false"))]
        tool = _text(payload.get("tool"))
        return [
            CallBegan(AgentToolCall(str(call), tool or "step", _text(payload.get("label")) or tool or f"Step {call}"))
        ]

    def verdict(self, status: int | None) -> StopReason | None:
        if not status:
            return None
        kind = next((kind for kind, codes in self.start.settings.exit_codes.items() if status in codes), None)
        if kind is None:
            # Its output would make each crash look like a new one.
            return StopReason("crash", "The agent failed.")
        lines = [_STYLING.sub("", line).rstrip() for line in self._last_lines]
        message = _ending(lines) or "The agent printed nothing."
        if kind == "question":
            return StopReason("question", message, whole=_STYLING.sub("", "\n".join(self._question)), is_printed=True)
        return StopReason(cast(TroubleKind, kind), message, self._reset_time(lines) if kind == "limit" else None)

    def _reset_time(self, lines: list[str]) -> float | None:
        """Return the last reset time that the agent printed."""
        times = (reset_time(line, time.time(), self.start.environment.get("TZ")) for line in reversed(lines))
        return next(filter(None, times), None)


def _fits_an_argument(text: str) -> bool:
    return "\0" not in text and len(os.fsencode(text)) <= _LONGEST_ARGUMENT


def _ending(lines: list[str]) -> str:
    """Join as many of the last lines as a message holds."""
    while len(lines) > 1 and len("\n".join(lines)) > MESSAGE_LIMIT:
        lines = lines[1:]
    return "\n".join(lines)[:MESSAGE_LIMIT]


def _text(value: object) -> str:
    return " ".join(value[:_LONGEST_LINE].split()) if isinstance(value, str) else ""
