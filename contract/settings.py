"""What a policy comes to, with its defaults. Plain data, so that a run with no policy file starts quickly."""

from dataclasses import dataclass, field
from typing import Literal

POLICY_FILE = "takeback.toml"
DEFAULT_MAX_RETRIES = 2
NOTIFY_ATTEMPTS = 4


@dataclass(frozen=True)
class RecoverySettings:
    max_retries: int = DEFAULT_MAX_RETRIES
    on_failure: Literal["escalate", "rollback"] = "escalate"
    undo_window: float = 7 * 24 * 3600
    """Seconds."""


@dataclass(frozen=True)
class WorkspaceSettings:
    ignore: list[str] = field(default_factory=list)
    max_files: int = 1_000_000
    max_size: int = 20 * 10**9
    max_file_size: int = 8 * 10**9


@dataclass(frozen=True)
class NotifySettings:
    webhook: str | None = None
    command: list[str] = field(default_factory=list)

    @property
    def channels(self) -> list[str]:
        return [name for name, setting in (("webhook", self.webhook), ("command", self.command)) if setting]


@dataclass(frozen=True)
class Policy:
    recovery: RecoverySettings = field(default_factory=RecoverySettings)
    workspace: WorkspaceSettings = field(default_factory=WorkspaceSettings)
    notify: NotifySettings = field(default_factory=NotifySettings)
    notices: list[str] = field(default_factory=list)
