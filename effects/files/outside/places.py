"""Decides which places outside the workspace are left out: devices, caches, and coding agents' own state.

The tracer asks at each call, so this needs only the standard library.
"""

import os
import re
from collections.abc import Mapping

from takeback.store.system.store_users import real_folders_of

_SYSTEM = ("/dev", "/proc", "/sys", "/run/user", "/run/lock", "/var/cache")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")

_CACHES = (
    *("~/.cache", "$XDG_CACHE_HOME", "$XDG_RUNTIME_DIR", "~/.ccache", "$CCACHE_DIR", "~/.nv", "~/.lesshst"),
    *("~/.zcompdump*", "~/.gnupg/random_seed", "~/.dbus", "~/.sudo_as_admin_successful"),
    *("~/.wget-hsts", "$PIP_CACHE_DIR", "$UV_CACHE_DIR", "$PYTHONPYCACHEPREFIX", "$XDG_DATA_HOME/virtualenv"),
    *("~/.conda/pkgs", "~/.npm", "$npm_config_cache", "$NPM_CONFIG_CACHE", "$NODE_COMPILE_CACHE", "~/.node-gyp"),
    *("~/.pnpm-store", "$XDG_DATA_HOME/pnpm/store", "$XDG_STATE_HOME/pnpm", "~/.bun/install/cache"),
    *("~/.yarn/berry/cache", "~/.yarn/berry/index", "~/.yarn/berry/metadata", "~/.yarn/berry/telemetry.json"),
    *("$YARN_CACHE_FOLDER", "$XDG_CONFIG_HOME/configstore/update-notifier-*", "$CARGO_HOME/registry"),
    *("$CARGO_HOME/git", "$CARGO_HOME/.package-cache*", "$CARGO_HOME/.global-cache*", "$RUSTUP_HOME/tmp"),
    *("$RUSTUP_HOME/downloads", "$GOPATH/pkg", "$GOCACHE", "$GOMODCACHE", "$XDG_CONFIG_HOME/go/telemetry"),
    *("$GRADLE_USER_HOME/caches", "$GRADLE_USER_HOME/daemon", "$GRADLE_USER_HOME/native", "$GRADLE_USER_HOME/.tmp"),
    *("$GRADLE_USER_HOME/wrapper", "~/.m2/repository", "~/.ivy2/cache", "~/.nuget/packages", "~/.bundle/cache"),
    *("~/.composer/cache", "~/.kube/cache", "~/.aws/cli/cache", "~/.docker/buildx", "$XDG_STATE_HOME/gh"),
    *("$XDG_CONFIG_HOME/gcloud/logs", "$XDG_CONFIG_HOME/gcloud/access_tokens.db*"),
)
"""A name with a star stands for all that begin so."""
_AGENTS_FOLDERS = (
    *("~/.claude", "$CLAUDE_CONFIG_DIR", "$XDG_STATE_HOME/claude", "~/.codex", "$CODEX_HOME", "~/.gemini"),
    *("$GEMINI_CLI_HOME/.gemini", "$XDG_CONFIG_HOME/opencode", "$XDG_DATA_HOME/opencode", "$XDG_STATE_HOME/opencode"),
)
_AGENTS_FILES = ("~/.claude.json*", "~/.claude.lock")
_DEFAULTS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "GOPATH": "go",
    "GRADLE_USER_HOME": ".gradle",
}
_OF_THE_PERSON = (
    r"(?:(?:CLAUDE|AGENTS|GEMINI)\.md|settings\.json|opencode\.jsonc?)/$"
    r"|(?:agents?|commands?|hooks|prompts|rules|skills)/(?!\.system/)"
)
"""What a person writes in an agent's folder."""
LOGINS = (".credentials.json", "auth.json", "oauth_creds.json")
"""An agent's, in its folder."""
_CACHE_FOLDER = (
    r"/(?:__pycache__|\.(?:mypy|pytest|ruff)_cache|\.parcel-cache|\.turbo|\.next/cache|node_modules/\.(?:cache|vite))/"
)
"""Those that a snapshot leaves out of a workspace."""
_TEMPORARY_CACHE = (
    r"(?:claude-\d+|codex-[^/]*|opencode|pytest-of-[^/]*|(?:node|v8)-compile-cache[^/]*|jest(?:_\w+)?|tsx-\d+"
    r"|hsperfdata_[^/]*|torchinductor_[^/]*|tmux-\d+|\.X11-unix)/"
)
"""Folders in a temporary one that tools keep from one use to the next."""


class Places:
    """The places of one run, as its variables have them."""

    def __init__(self, environment: Mapping[str, str], workspace: str, store: str) -> None:
        self._environment = environment
        self._workspace = f"{workspace}/"
        self._store = tuple(real_folders_of(store))
        self._home = os.path.realpath(environment.get("HOME") or os.path.expanduser("~"))
        self._agents = self._prefixes(_AGENTS_FOLDERS)
        self._left_out = self._prefixes((*_SYSTEM, *_CACHES, *_AGENTS_FILES))
        temporary = {f"{os.path.realpath(folder)}/" for folder in _TEMPORARY}
        temporary.update(self._prefixes(("$TMPDIR", "$TEMP", "$TMP")))
        # A home folder may lie in a temporary one, and the other way round. The nearest decides.
        self._nearest_first = sorted({*temporary, f"{self._home}/"} - {"//"}, reverse=True)
        self._temporary = temporary
        self._cache_folder, self._temporary_cache = re.compile(_CACHE_FOLDER), re.compile(_TEMPORARY_CACHE)

    @property
    def agents_folders(self) -> set[str]:
        return {prefix[:-1] for prefix in self._agents}

    def is_left_out(self, path: str, exists: bool = True, is_deleted: bool = False) -> bool:
        """Whether a change of a path is no concern of the run's, whoever made the path."""
        path += "/"
        if path.startswith(self._store) or self._cache_folder.search(path):
            return True
        if path.startswith(self._agents):
            name = next(path.removeprefix(folder) for folder in self._agents if path.startswith(folder))
            # Codex writes to its own settings, so only their loss counts.
            is_needed = name[:-1] in LOGINS or (is_deleted and name == "config.toml/")
            return bool(name) and not (re.match(_OF_THE_PERSON, name) or (exists and is_needed))
        temporary = self.temporary_folder_of(path[:-1])
        if temporary and (cache := self._temporary_cache.match(path, len(temporary) + 1)):
            return not self._workspace.startswith(path[: cache.end()])
        if not path.startswith(self._left_out):
            return False
        # As /dev/shm lies in /dev.
        return not temporary or any(path.startswith(each) for each in self._left_out if len(each) > len(temporary) + 1)

    def temporary_folder_of(self, path: str) -> str | None:
        for prefix in self._nearest_first:
            if path.startswith(prefix):
                return prefix[:-1] if prefix in self._temporary else None
        return None

    def _prefixes(self, places: tuple[str, ...]) -> tuple[str, ...]:
        """Resolve places. One that a variable makes hold the whole home folder does not count."""
        found = set()
        for place in filter(os.path.isabs, map(self._expanded, places)):
            if place.endswith("*"):
                folder, _, start = place[:-1].rpartition("/")
                found.add(f"{os.path.realpath(folder).rstrip('/')}/{start}")
            else:
                found.add(f"{os.path.realpath(place).rstrip('/')}/")
        return tuple(sorted((each for each in found if not f"{self._home}/".startswith(each)), reverse=True))

    def _expanded(self, place: str) -> str:
        top, slash, rest = place.partition("/")
        if top == "~":
            top = self._home
        elif top.startswith("$"):
            default = _DEFAULTS.get(top[1:])
            top = self._environment.get(top[1:], "").partition(":")[0] or (f"{self._home}/{default}" if default else "")
            if not top:
                return ""
        return top + slash + rest
