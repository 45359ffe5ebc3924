"""Build Claude Code's command line: what a supervised launch needs, merged with what the user asked for."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract.bounded_parsing import MOST_SETTINGS_ITEMS, check_depth, parse_json
from takeback.contract.errors import TakebackError
from takeback.store.system.plain_files import LARGEST_SETTINGS_MB, read_plain
from takeback.supervision.agents.adapter import HOOK_TIMEOUT, Invocation, Start

NO_BACKGROUND = "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"
_HOOKS = {"UserPromptSubmit": "prompt", "PreToolUse": "before", "PostToolUse": "after", "PostToolUseFailure": "failed"}
_FORMATS = {"--output-format": "stream-json", "--input-format": "text"}
_REFUSED = {
    "takeback chooses the conversation, and must be able to resume it": (
        *("-c", "--continue", "-r", "--resume", "--session-id", "--fork-session", "--from-pr", "--teleport"),
        "--no-session-persistence",
    ),
    "it turns off the hooks that journal tool calls": ("--bare", "--safe-mode"),
    "the work would be done elsewhere": ("--bg", "--background", "--cloud", "--environment", "-w", "--worktree"),
    "it would end the flags": ("--",),
}
_GRANTS = ("--permission-mode", "--allowedTools", "--allowed-tools", "--dangerously-skip-permissions")
_LEAVES_CONVERSATION = re.compile(r"/(clear|reset|new|resume|continue|fork|branch)(\s|$)")


class Flags:
    def __init__(self, start: Start) -> None:
        self.start = start
        self.program = start.settings.command or ["claude"]
        self.given = {word.partition("=")[0] for word in start.arguments if word.startswith("-")}

    def invocation(self) -> Invocation:
        start = self.start
        self._check()
        # What a background command writes belongs to no call, and one that never ends would keep the run open.
        environment = {} if NO_BACKGROUND in start.environment else {NO_BACKGROUND: "1"}
        # Leaving plan mode takes an approval that nobody is there to give. `Monitor` is a background command.
        command = [*self.program, "--disallowedTools", "EnterPlanMode,Monitor" if environment else "EnterPlanMode"]
        if not self._own_grants():
            command += ["--allowedTools", "Bash", "--permission-mode", "acceptEdits"]
        if not self._answers_prompts():
            # Only this offers AskUserQuestion. The input has ended, so other prompts are denied at once.
            command += ["--permission-prompt-tool", "stdio"]
        command += ["--print", "--output-format", "stream-json", "--verbose", *start.arguments]
        # Of a flag that is given twice, the last counts.
        users_model_wins = "--model" in self.given and start.has_default_model
        if start.model and not users_model_wins:
            command += ["--model", start.model]
        if start.conversation:
            command += ["--resume", start.conversation]
        # After a space it is text. Other slash commands are the user's to use.
        prompt = f" {start.prompt}" if _LEAVES_CONVERSATION.match(start.prompt) else start.prompt
        return Invocation([*command, "--settings", self._write_settings()], environment, prompt)

    def permissions(self) -> str:
        if own := self._own_grants():
            granted = f"Claude Code may do what your {' and '.join(own)} and its settings allow."
        else:
            granted = (
                "Claude Code may edit files in the workspace (acceptEdits), run any shell command, "
                "and do what its settings allow. Their deny and ask rules hold."
            )
        rest = "goes to your own permission handler" if self._answers_prompts() else "is denied"
        overridden = any(settings.get("disableAllHooks") for settings in self._all_settings())
        hooks = " Hooks run, yours and the project's, despite disableAllHooks." if overridden else ""
        return f"{granted} Whatever needs approval {rest}.{hooks}"

    def _check(self) -> None:
        refused = {flag: reason for reason, flags in _REFUSED.items() for flag in flags if flag in self.given}
        for flag, needed in _FORMATS.items():
            if self._value(flag) not in (None, needed):
                refused[flag] = f"takeback needs {needed}"
        for flag, reason in refused.items():
            raise TakebackError("bad_arguments", f"Claude Code cannot be run with {flag}: {reason}.")

    def _value(self, flag: str) -> str | None:
        words = self.start.arguments
        value = None
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, joined, rest = word.partition("=")
            if name == flag:
                value = rest if joined else following
        return value

    def _own_grants(self) -> list[str]:
        """List the flags by which the user has said what is allowed. With any of them, nothing is added."""
        own = [flag for flag in _GRANTS if flag in self.given]
        with suppress(TakebackError):
            if "defaultMode" in self._own_settings().get("permissions", {}):
                own.append("--settings")
        return own

    def _answers_prompts(self) -> bool:
        """Whether the user has something that answers permission prompts.

        Our own prompt tool would deny before their hook could answer.
        """
        if self.given & {"--permission-prompt-tool", "--permission-prompts"}:
            return True
        return any(settings.get("hooks", {}).get("PermissionRequest") for settings in self._all_settings())

    def _all_settings(self) -> Iterator[dict[str, Any]]:
        """Yield the user's settings, the project's and those of `--settings`, as far as they can be read."""
        variables = self.start.environment
        project = Path(self.start.cwd, ".claude")
        user = Path(variables.get("CLAUDE_CONFIG_DIR") or Path(variables.get("HOME", "/"), ".claude"))
        files = [user / "settings.json", project / "settings.json", project / "settings.local.json"]
        for source in [*map(str, files), self._value("--settings") or "{}"]:
            with suppress(TakebackError):
                yield self._load(source)

    def _own_settings(self) -> dict[str, Any]:
        return self._load(self._value("--settings") or "{}")

    def _load(self, source: str) -> dict[str, Any]:
        """Load settings from JSON, or from a file of it."""
        try:
            inline = source.lstrip().startswith("{")
            data = source.encode() if inline else read_plain(Path(self.start.cwd, source), LARGEST_SETTINGS_MB)
            settings = parse_json(data.decode(json.detect_encoding(data)), MOST_SETTINGS_ITEMS)
            check_depth(settings)
        except (OSError, ValueError) as error:
            raise TakebackError("bad_arguments", f"Claude Code's --settings cannot be read: {error}") from None
        if isinstance(settings, dict) and isinstance(settings.get("permissions", {}), dict):
            hooks = settings.get("hooks", {})
            if isinstance(hooks, dict) and all(isinstance(hooks.get(event, []), list) for event in _HOOKS):
                return settings
        raise TakebackError("bad_arguments", "Claude Code's --settings do not have the shape of its settings.")

    def _write_settings(self) -> str:
        """Write the settings with our hooks, and return their path.

        Only the last `--settings` counts, so the user's are copied in. They may hold keys, hence a private file.
        """
        settings = self._own_settings()
        settings["disableAllHooks"] = False  # Or a project could silence ours.
        hooks = settings.setdefault("hooks", {})
        for event, word in _HOOKS.items():
            # Any other end, a signal included, would let the tool run or the prompt go.
            command = f"trap 'exit 2' HUP INT TERM; {shlex.join([*self.start.hook, word])} || exit 2"
            ours = {"hooks": [{"type": "command", "command": command, "timeout": HOOK_TIMEOUT}]}
            hooks[event] = [*hooks.get(event, []), ours]
        self.start.folder.mkdir(parents=True, exist_ok=True)
        path = self.start.folder / "claude-settings.json"
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump(settings, file)
        return str(path)
