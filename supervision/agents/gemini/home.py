"""A home for Gemini CLI that stands in for the user's, because it takes hooks from nowhere but its settings.

It has a copy of the user's settings with the hooks added, and links to everything else: logins, extensions,
`GEMINI.md` and conversations.
"""

import json
import shlex
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.store.system.plain_files import LARGEST_SETTINGS_MB, read_plain
from takeback.supervision.agents.adapter import HOOK_TIMEOUT, Start
from takeback.supervision.agents.jsonc import settings_in

_HOME = "GEMINI_CLI_HOME"
_HOOK = "TAKEBACK_GEMINI_HOOK"
_GRANT = """\
[[rule]]
toolName = ["write_file", "replace", "run_shell_command"]
decision = "allow"
priority = 0
modes = ["default", "autoEdit"]
interactive = false
allowRedirection = true
allowCommandSubstitution = true
"""
"""Narrower than `--yolo`, and at the lowest priority, so that the user's own rules win."""


class StandInHome:
    def __init__(self, start: Start) -> None:
        self._hook = start.hook
        self._path = start.folder / "home"
        self._users = Path(start.cwd, start.environment.get(_HOME) or start.environment.get("HOME") or Path.home())

    def prepare(self, grant: bool) -> dict[str, str]:
        """Set the home up, and return the variables that make Gemini CLI use it.

        With `grant`, it may edit files and run commands.
        """
        ours = self._path / ".gemini"
        theirs = self._users / ".gemini"
        settings = _with_hooks(theirs / "settings.json")
        ours.mkdir(mode=0o700, parents=True, exist_ok=True)  # Settings may hold keys.
        for name in (".agents", ".env"):
            _link(self._path / name, self._users / name)
        for entry in theirs.iterdir() if theirs.is_dir() else ():
            if entry.name != "settings.json":
                _link(ours / entry.name, entry)
        if grant:
            (self._path / "grant.toml").write_text(_GRANT)
            # Any path here replaces the user's folder of policies. Gemini CLI fills variables in.
            policies = settings.get("policyPaths") or [f"${_HOME}/.gemini/policies"]
            settings["policyPaths"] = [*policies, f"${_HOME}/grant.toml"]
        (ours / "settings.json").write_text(json.dumps(settings, indent=2))
        return {_HOME: str(self._path), _HOOK: shlex.join(self._hook)}

    def prefix_to_open(self) -> list[str]:
        """Return the words that go before the command that opens a conversation.

        Conversations are in the user's own home, unless that had no folder for them when the run began.
        """
        conversations = self._path / ".gemini" / "tmp"
        return ["env", f"{_HOME}={self._path}"] if conversations.is_dir() and not conversations.is_symlink() else []


def _link(path: Path, target: Path) -> None:
    has_replaced_its_link = path.is_file() and target.exists()
    if path.is_symlink() or has_replaced_its_link:  # Gemini CLI saves some files over their links.
        path.unlink()
    if target.exists() and not path.exists():
        path.symlink_to(target)


def _with_hooks(path: Path) -> dict[str, Any]:
    data = read_plain(path, LARGEST_SETTINGS_MB) if path.exists() else b""
    settings = settings_in(data.decode(errors="replace"), path)
    if settings.get("hooksConfig", {}).get("enabled") is False:
        # To override it would also run every hook that the user meant to switch off.
        raise TakebackError("bad_arguments", f"takeback needs hooks, and hooksConfig.enabled is false in {path}")
    hooks = settings.setdefault("hooks", {})
    for event in ("BeforeAgent", "BeforeModel", "BeforeTool", "AfterTool"):
        hook = {"type": "command", "name": "takeback", "command": _command(event), "timeout": HOOK_TIMEOUT * 1000}
        hooks[event] = [*hooks.get(event, []), {"hooks": [hook]}]
    return settings


def _command(event: str) -> str:
    """Return a hook's shell command.

    Gemini CLI fills the variable in as it loads its settings. A person who opens this home has none, so no hook.
    """
    source = "echo {} | " if event == "BeforeModel" else ""  # Its input is the whole conversation.
    # Exit 2 is a refusal only if something was printed.
    return f"{source}${{{_HOOK}:-true}} {event} || {{ echo ' (takeback refused.)' >&2; exit 2; }}"
