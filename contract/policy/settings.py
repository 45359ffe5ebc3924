"""What a policy comes to, with its defaults. Plain data, so that a run with no policy file starts quickly."""

from dataclasses import dataclass, field
from typing import Any, Literal

from takeback.contract.errors import TakebackError

POLICY_FILE = "takeback.toml"
DEFAULT_MAX_RETRIES = 2
NOTIFY_ATTEMPTS = 4
HOUSEKEEPING_KEYS = ("retention", "max_size", "gc_interval")
WatchMode = Literal["processes", "folder"]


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
    max_database_size: int = 500 * 10**6
    watch: WatchMode = field(default="folder", repr=False)
    """It decides nothing about a snapshot, so it is left out of the text by which the stat cache knows its settings."""


@dataclass(frozen=True)
class NotifySettings:
    webhook: str | None = None
    command: list[str] = field(default_factory=list)

    @property
    def channels(self) -> list[str]:
        return [name for name, setting in (("webhook", self.webhook), ("command", self.command)) if setting]


@dataclass(frozen=True)
class SupervisionSettings:
    """The bounds on restarts and waits. Durations are in seconds."""

    max_restarts: int = 5
    max_identical_crashes: int = 3
    restart_backoff: float = 2
    max_context_resets: int = 10
    hang_timeout: float = 15 * 60
    startup_timeout: float = 5 * 60
    limit_poll_base: float = 60
    limit_poll_max: float = 30 * 60
    lease: float = 60
    on_worker_lost: Literal["requeue", "escalate"] = "requeue"
    max_duration: float | None = None


StepKind = Literal["wait", "fallback_agent", "fallback_provider", "fallback_model", "ask_user", "fail"]


@dataclass(frozen=True)
class FallbackStep:
    kind: StepKind = "wait"
    max_wait: float | None = None
    agent: str | None = None
    provider: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class ProviderSettings:
    """Another way to reach models with the same agent. These are the add-on models."""

    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AgentSettings:
    adapter: str | None = None
    """The name of a built-in adapter. With none, the agent is described by the fields from `resume` on."""
    command: list[str] = field(default_factory=list)
    """For a built-in adapter, the program alone, if it has another name or place."""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    """`${NAME}` in a value stands for that variable of the run's environment."""
    models: list[str] = field(default_factory=list)
    """The first is the default, and `fallback_model` takes them in order."""
    providers: dict[str, ProviderSettings] = field(default_factory=dict)

    resume: list[str] = field(default_factory=list)
    open: list[str] = field(default_factory=list)
    model_args: list[str] = field(default_factory=list)
    exit_codes: dict[str, list[int]] = field(default_factory=dict)
    """By kind of trouble."""


@dataclass(frozen=True)
class WorkerSettings:
    add_on_models: bool = True


@dataclass(frozen=True)
class StoreSettings:
    """How long runs are kept, and where they are shared.

    Durations are in seconds. None switches a limit, or the schedule, off.
    """

    retention: float | None = 30 * 24 * 3600
    max_size: int | None = 20 * 10**9
    gc_interval: float | None = 24 * 3600

    url: str | None = None
    """Of the shared store: `s3://bucket/prefix`."""
    endpoint: str | None = None
    region: str | None = None
    movable: bool = False

    unusable: dict[str, str] = field(default_factory=dict)
    """What is wrong with each key. It is an error only for whatever needs that key."""

    def require(self, *keys: str) -> None:
        for key in keys:
            if key in self.unusable:
                raise TakebackError("bad_policy", self.unusable[key])


@dataclass(frozen=True)
class Policy:
    recovery: RecoverySettings = field(default_factory=RecoverySettings)
    workspace: WorkspaceSettings = field(default_factory=WorkspaceSettings)
    notify: NotifySettings = field(default_factory=NotifySettings)
    notices: list[str] = field(default_factory=list)
    supervision: SupervisionSettings = field(default_factory=SupervisionSettings)
    chain: list[FallbackStep] = field(default_factory=lambda: [FallbackStep()])
    agents: dict[str, AgentSettings] = field(default_factory=dict)
    """Those that have a table, in the order of the files."""
    unusable_agents: dict[str, str] = field(default_factory=dict)
    """What is wrong with each one's table. It is an error only for a run that needs that agent."""
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    store: StoreSettings = field(default_factory=StoreSettings)
    effects: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The tables of the kinds of effect, as JSON. A wrong one holds only why, and stops only what needs it."""
