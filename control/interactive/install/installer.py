"""Adding takeback's hooks and MCP server to each agent's settings for a project, and removing them."""

import json
import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blake3 import blake3

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.control.interactive.install import opencode_plugin
from takeback.control.interactive.install.forwarded_variables import needed_variables
from takeback.control.interactive.install.settings_files import (
    JsonFile,
    SettingsFile,
    StateFile,
    TomlFile,
    git,
    hide_from_git,
    reference_to,
)
from takeback.effects.agent_calls.open_calls import HOOK_MARK
from takeback.store.home import Home
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.paths import is_within
from takeback.store.system.plain_files import LARGEST_SETTINGS_MB, read_plain
from takeback.supervision.attached import hook
from takeback.supervision.hooks.payloads import EVENTS

_SERVER = ["-P", "-m", "takeback.control.cli", "mcp"]
_TIMEOUT = 600
_LEAVING_TIMEOUT = 3
_FAILED = "takeback is NOT protecting this conversation: its hook failed. Run `takeback init --agent {}` again."
_STEPS = {
    "claude": "Start `claude` here, and trust the folder if it asks. A conversation that is open needs a restart.",
    "codex": (
        "Start `codex` here, trust the folder, and trust the new hooks when it asks (or under /hooks). "
        "Until then it skips them, and `codex exec` does so without a word."
    ),
    "gemini": "Start `gemini` here, and trust the folder if it asks. Until then it skips these settings.",
    "opencode": "Start `opencode` here. A conversation that is open needs a restart.",
}


@dataclass
class InstallReport:
    workspace: str
    changed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)


class Installer:
    def __init__(self, home: Home, folder: str, agent: str, remove: bool) -> None:
        if agent not in EVENTS:
            raise TakebackError("unknown_agent", printable(f"There are no hooks for {agent}. Use {', '.join(EVENTS)}."))
        self._home = home
        self._agent = agent
        self._remove = remove
        self._folder = self._workspace = Path(os.path.realpath(folder))
        # Claude Code keeps a repository's local settings at its top.
        top = git(self._folder, "rev-parse", "--show-toplevel") if agent == "claude" else ""
        if top and not _holds_home(top):
            self._workspace = Path(top)
        if _holds_home(str(self._workspace)):
            reason = f"{folder} is your home folder, or holds it. Run this in a project's folder."
            raise TakebackError("workspace_too_large", printable(reason))
        self.report = InstallReport(str(self._workspace))
        name = blake3(os.fsencode(f"{agent} {self._workspace}")).hexdigest(16)
        self._install_record = home.store_folder("installed") / f"{name}.json"
        self._was_there: dict[str, list[list[str]]] = {}

    def run(self) -> InstallReport:
        """Change the agent's settings. Every file is read and checked before the first is written."""
        with locked(self._install_record.with_name(".lock")):
            self._was_there = read_hint(self._install_record) or {}
            files: list[SettingsFile] = getattr(self, f"_{self._agent}")()
            changed = [file for file in files if file.text != file.found]
            for file in changed:
                if file.is_tracked:
                    why = "takeback changes only settings that are yours alone"
                    hint = f"To make it so, run `git rm --cached {shlex.quote(str(file.path))}`, then this again"
                    raise file.refusal(f"is tracked by git, and {why}. {hint}")
            if not self._remove:
                write_json(self._install_record, self._was_there)
            for file in changed:
                if file.found is None or file.text is None:
                    hide_from_git(file.path, hidden=not self._remove)
                file.write()
                with suppress(OSError):  # The agent's folder goes too, if this leaves it empty.
                    for folder in file.path.parents:
                        if self._workspace in folder.parents:
                            folder.rmdir()
                self.report.changed.append(str(file.path))
            if self._remove:
                self._install_record.unlink(missing_ok=True)
            else:
                self.report.steps.append(_STEPS[self._agent])
        return self.report

    def _claude(self) -> list[SettingsFile]:
        local = self._json(self._workspace / ".claude" / "settings.local.json")
        local.set_hooks(self._hooks(), _is_our_hook)
        user = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()).absolute()
        servers = self._json(user / ".claude.json", StateFile)
        server = {"type": "stdio", **self._server()}
        project = self._main_worktree() or self._workspace
        servers.set_server(("projects", str(project), "mcpServers", "takeback"), self._wanted(server), _is_our_server)
        self._warn_if_unreadable(local, bom=True)
        own = user if os.environ.get("CLAUDE_CONFIG_DIR") else user / ".claude"
        for path in (local.path, local.path.with_name("settings.json"), own / "settings.json"):
            self._warn_if(path, r'"disableAllHooks"\s*:\s*true', "disableAllHooks")
        return [local, servers]

    def _codex(self) -> list[SettingsFile]:
        config = TomlFile(path := self._workspace / ".codex" / "config.toml", self._was_there.setdefault(str(path), []))
        hooks = self._json(config.path.with_name("hooks.json"))
        # It complains if one folder has hooks in both files.
        in_config = hooks.is_tracked or (hooks.found is None and "hooks" in config.value and not config.is_tracked)
        hooks.set_hooks({} if in_config else self._hooks(), _is_our_hook)
        self._warn_if_unreadable(hooks)
        tables = [f"[[hooks.{event}]]\nhooks = [{_toml(each)}]\n" for event, each in self._hooks().items() if in_config]
        servers = config.value.get("mcp_servers", {})
        found = servers.get("takeback") if isinstance(servers, dict) else None
        is_ours = found is None or _is_our_server(found)
        if is_ours and not self._remove and config.is_tracked:
            command = shlex.join([sys.executable, *_SERVER])
            self.report.warnings.append(
                f"git tracks {config.path}, so the MCP server was not added. The hooks work without it. "
                f"To have it in all your projects: codex mcp add takeback -- {command}"
            )
        elif is_ours and not self._remove:
            server = self._server_for_codex(found or {})
            is_ours = server != found  # One that needs no change keeps its comments and its layout.
            if is_ours:
                lines = (f"{_toml_key(key)} = {_toml(value)}\n" for key, value in server.items())
                tables.insert(0, "[mcp_servers.takeback]\n" + "".join(lines))
        config.set_tables(
            tables,
            lambda table: (
                bool(is_ours and re.match(r"\s*\[mcp_servers\.takeback[].]", table))
                or bool(re.match(r"\s*\[\[hooks\.\w+]]\s*hooks = .*" + HOOK_MARK, table))
            ),
        )
        user = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
        for path in (config.path, user):
            self._warn_if(path, r"(?m)^[ \t]*+(features\.)?hooks\s*=\s*false", "features.hooks")
        return [hooks, config]

    def _server_for_codex(self, found: dict[str, Any]) -> dict[str, Any]:
        """Return the server's table, with whatever the user has added to it."""
        server = {**found, **self._server()}
        if isinstance(found.get("env"), dict):
            server["env"] = {**found["env"], **server["env"]}
        listed = found["env_vars"] if isinstance(found.get("env_vars"), list) else []
        return {**server, "env_vars": [*listed, *(name for name in needed_variables() if name not in listed)]}

    def _gemini(self) -> list[SettingsFile]:
        settings = self._json(self._workspace / ".gemini" / "settings.json")
        # It fills these in as it loads its settings, before it withholds anything. It may filter for hooks too.
        references = {name: reference_to(name) for name in needed_variables()}
        hooks = {
            event: {"name": "takeback", **each, "timeout": _TIMEOUT * 1000, "env": references}
            for event, each in self._hooks().items()
        }
        server = self._server()
        server["env"] = {**references, **server.get("env", {})}
        settings.set_hooks(hooks, _is_our_hook)
        settings.set_server(("mcpServers", "takeback"), self._wanted(server), _is_our_server)
        self._warn_if_unreadable(settings, comments=True)
        user = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini", "settings.json")
        for path in (settings.path, user):
            self._warn_if(path, r'"hooksConfig"\s*:\s*\{[^}]{0,2000}"enabled"\s*:\s*false', "hooksConfig.enabled")
        return [settings]

    def _opencode(self) -> list[SettingsFile]:
        plugin = SettingsFile(self._workspace / ".opencode" / "plugins" / "takeback.js")
        if plugin.found is None or plugin.found.startswith(opencode_plugin.MARK):
            source = opencode_plugin.source(self._hook_words(), self._server(), _FAILED.format(self._agent))
            plugin.text = None if self._remove else source
        elif not self._remove:
            raise plugin.refusal("is there already, and is not takeback's")
        return [plugin]

    def _json(self, path: Path, kind: type[JsonFile] = JsonFile) -> JsonFile:
        return kind(path, self._was_there.setdefault(str(path), []))

    def _wanted(self, value: dict[str, Any]) -> dict[str, Any] | None:
        return None if self._remove else value

    def _hook_words(self) -> list[str]:
        return [sys.executable, "-I", "-S", hook.__file__, str(self._home.path), str(self._workspace), self._agent]

    def _hooks(self) -> dict[str, dict[str, Any]]:
        """Return the hook for each event. If takeback is gone, the hook lets the agent go on, and warns its user."""
        warning = shlex.quote(json.dumps({"systemMessage": _FAILED.format(self._agent).replace("`", "")}))
        return {
            event: {
                "type": "command",
                "command": f"{shlex.join([*self._hook_words(), event])} || echo {warning}",
                "timeout": _LEAVING_TIMEOUT if event in ("SessionEnd", "Interrupt") else _TIMEOUT,
            }
            for event in (() if self._remove else EVENTS[self._agent])
        }

    def _server(self) -> dict[str, Any]:
        chosen = {"env": {names.HOME_VARIABLE: str(self._home.path)}} if os.environ.get(names.HOME_VARIABLE) else {}
        return {"command": sys.executable, "args": _SERVER, **chosen}

    def _main_worktree(self) -> Path | None:
        common = git(self._workspace, "rev-parse", "--path-format=absolute", "--git-common-dir")
        is_linked = (self._workspace / ".git").is_file() and common.endswith("/.git")
        return Path(common).parent if is_linked else None

    def _warn_if_unreadable(self, file: JsonFile, comments: bool = False, bom: bool = False) -> None:
        """Warn if the agent cannot parse a file, whose hooks would then protect nothing.

        The flags say what it can parse.
        """
        flaws = {
            "comments or trailing commas": not (comments or file.json.is_strict),
            "byte order mark": not bom and file.json.text.startswith("\ufeff"),
        }
        for flaw in () if self._remove else filter(flaws.get, flaws):
            self.report.warnings.append(
                f"{self._agent} cannot read {file.path}, so nothing is protected until you take out its {flaw}."
            )

    def _warn_if(self, path: Path, pattern: str, setting: str) -> None:
        if self._remove or not path.is_file():
            return
        try:
            text = read_plain(path, LARGEST_SETTINGS_MB).decode(errors="replace")
        except OSError as error:
            self.report.warnings.append(f"{path} was not checked for {setting}. {error.strerror}.")
            return
        if re.search(pattern, text):
            self.report.warnings.append(f"{setting} in {path} switches hooks off. Nothing is protected while it does.")


def _holds_home(folder: str) -> bool:
    return is_within(os.path.realpath(Path.home()), folder)


def _is_our_hook(found: object) -> bool:
    return isinstance(found, dict) and HOOK_MARK in str(found.get("command"))


def _is_our_server(found: object) -> bool:
    return isinstance(found, dict) and found.get("args") == _SERVER


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml_key(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key)
