"""Build Codex's command line: the user's arguments, a sandbox unless they chose one, and our hooks."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from takeback.contract.bounded_parsing import OverLimit, parse_toml
from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.system.plain_files import LARGEST_SETTINGS_MB, FileRefused, read_plain
from takeback.supervision.agents.adapter import HOOK_TIMEOUT, Start

TRUST_ALL_HOOKS = "--dangerously-bypass-hook-trust"

_EVENTS = {"UserPromptSubmit": "user_prompt_submit", "PreToolUse": "pre_tool_use", "PostToolUse": "post_tool_use"}
_OURS = ("--json", "--skip-git-repo-check")
_UNSANDBOXED = "--dangerously-bypass-approvals-and-sandbox"
_LONG_NAMES = {"-c": "--config", "-m": "--model", "-p": "--profile", "-s": "--sandbox", "-C": "--cd", "-i": "--image"}
_LONG_NAMES |= {"-o": "--output-last-message", "--yolo": _UNSANDBOXED, "--experimental-json": "--json"}
_SINGLE = ("--model", "--profile", "--sandbox", "--cd", "--local-provider")
_WITH_VALUE = (*_SINGLE, "--config", "--enable", "--disable", "--add-dir", "--image", "--output-last-message")
_FOR_OPENING = (*_SINGLE, "--config", "--enable", "--disable", "--add-dir", "--oss")
_REFUSED = {
    **dict.fromkeys(("resume", "fork", "review", "--last", "--"), "takeback chooses the conversation and the prompt"),
    **dict.fromkeys(("--cloud", "--remote", "--worktree"), "its changes would not be made in the workspace"),
    "--ephemeral": "the conversation could not be resumed",
}


class CommandLine:
    def __init__(self, start: Start) -> None:
        self._start = start
        self._program = start.settings.command or ["codex"]
        self._options: list[tuple[str, str | None]] = []
        for name, value in _options(start.arguments):
            self._add(name, value)
        users_model_wins = self._has("--model") and start.has_default_model
        if start.model and not users_model_wins:
            self._add("--model", start.model)

    def to_run(self) -> list[str]:
        for name, _ in self._options:
            if name in _REFUSED:
                raise TakebackError("bad_arguments", f"Codex cannot be given `{name}`: {_REFUSED[name]}.")
        if "hooks" in self._values("--disable"):
            raise TakebackError("bad_arguments", "Codex cannot be given `--disable hooks`: they journal its calls.")
        theirs = _words([option for option in self._options if option[0] not in _OURS])
        sandbox = [] if self._chosen_sandbox() else ["--sandbox", "workspace-write"]
        hooks = ["--enable", "hooks", "--config", f"hooks={_toml(self._hooks())}"]
        resume = ["resume", self._start.conversation] if self._start.conversation else []
        return [*self._program, "exec", *theirs, *_OURS, *sandbox, *hooks, *resume, "-"]

    def to_open(self, conversation: str) -> list[str]:
        """Return the command that opens a conversation.

        A shared background server would keep the conversation locked after the person has left it.
        """
        options = [option for option in self._options if option[0] in _FOR_OPENING]
        return [*self._program, "resume", "--no-daemon", *_words(options), conversation]

    def permissions(self) -> str:
        sandbox = self._chosen_sandbox() or (
            "Codex may edit files and run commands in its workspace-write sandbox: it writes only here and in"
            " temporary folders, not in .git, and has no network, unless its own settings add to that."
        )
        hooks = f" With {TRUST_ALL_HOOKS}, hooks that you have not reviewed run too." * self._has(TRUST_ALL_HOOKS)
        return f"{sandbox} Whatever needs a person's approval is refused.{hooks}"

    def _chosen_sandbox(self) -> str | None:
        if self._has(_UNSANDBOXED):
            return "Codex runs with no sandbox, and may do anything that you may."
        for name, value in self._options:
            if name in ("--sandbox", "--approve-for-me", "--full-auto"):
                return f"Codex may do what `{' '.join(_words([(name, value)]))}` allows."
        for source, settings in self._settings():
            for key in ("default_permissions", "sandbox_mode"):
                if key in settings:
                    return f"Codex may do what `{key} = {_toml(settings[key])}` in {source} allows."
        return None

    def _settings(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield Codex's own settings, the strongest first."""
        yield "its arguments", self._overrides()
        environment = self._start.environment
        cwd = Path(self._start.cwd)
        home = cwd / (environment.get("CODEX_HOME") or Path(environment.get("HOME") or Path.home(), ".codex"))
        files = [home / f"{profile}.config.toml" for profile in self._values("--profile")]
        if not self._has("--ignore-user-config"):
            files.append(home / "config.toml")
        projects = _read(home / "config.toml").get("projects", {})
        folders = [cwd, *cwd.parents]
        for depth, folder in enumerate(folders):
            if projects.get(str(folder), {}).get("trust_level") == "trusted":
                files[:0] = [trusted / ".codex" / "config.toml" for trusted in folders[: depth + 1]]
                break
        for file in (*files, Path("/etc/codex/config.toml")):
            yield str(file), _read(file)

    def _overrides(self) -> dict[str, Any]:
        overrides: dict[str, Any] = {}
        for override in self._values("--config"):
            key, _, text = override.partition("=")
            try:
                value = parse_toml(f"value = {text}")["value"]
            except ValueError:
                value = text
            *path, last = key.strip().split(".")
            table = overrides
            for part in path:
                if not isinstance(table.get(part), dict):
                    table[part] = {}
                table = table[part]
            table[last] = value
        return overrides

    def _hooks(self) -> dict[str, Any]:
        """Return our hooks, with those of the user's arguments, which they would otherwise replace.

        Those of Codex's settings files stay in force.

        Codex skips a hook unless it trusts its hash. Naming ours spares the flag that would let every hook run.
        """
        hooks: dict[str, Any] = self._overrides().get("hooks", {})
        for event, label in _EVENTS.items():
            command = f"{shlex.join([*self._start.hook, event])} || exit 2"
            group = {"hooks": [{"type": "command", "command": command, "timeout": HOOK_TIMEOUT, "async": False}]}
            identity = {"event_name": label, **group}
            canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            groups = hooks.setdefault(event, [])
            place = f"/<session-flags>/config.toml:{label}:{len(groups)}:0"
            digest = hashlib.sha256(canonical.encode()).hexdigest()
            hooks.setdefault("state", {})[place] = {"enabled": True, "trusted_hash": f"sha256:{digest}"}
            groups.append(group)
        return hooks

    def _add(self, name: str, value: str | None) -> None:
        """Add an option. Of those that Codex refuses twice, the last one wins."""
        if name in _SINGLE:
            self._options = [option for option in self._options if option[0] != name]
        self._options.append((name, value))

    def _has(self, name: str) -> bool:
        return any(option[0] == name for option in self._options)

    def _values(self, name: str) -> list[str]:
        return [value for given, value in self._options if given == name and value is not None]


def _options(arguments: list[str]) -> Iterator[tuple[str, str | None]]:
    """Yield options by their long names. A word that is not known stays as it is."""
    words = iter(arguments)
    for word in words:
        joined = re.fullmatch(r"(--[\w-]+)=(.*)", word, re.DOTALL) or re.fullmatch(r"(-[cmpsCio])=?(.+)", word)
        name = joined[1] if joined else word
        name = _LONG_NAMES.get(name, name)
        yield name, joined[2] if joined else next(words, None) if name in _WITH_VALUE else None


def _words(options: list[tuple[str, str | None]]) -> list[str]:
    return [name if value is None else f"{name}={value}" for name, value in options]


def _read(file: Path) -> dict[str, Any]:
    """Read a settings file.

    Codex itself reports a file that is broken. One beyond the limits may be valid, so it is refused.
    """
    try:
        return parse_toml(read_plain(file, LARGEST_SETTINGS_MB).decode())
    except (FileRefused, OverLimit) as error:
        why = error.strerror if isinstance(error, FileRefused) else error
        raise TakebackError("bad_settings", printable(f"{file}: {why}.")) from None
    except (OSError, ValueError):
        return {}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
