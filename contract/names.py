"""Every name that crosses a process boundary or is stored in a history. None may change."""

from typing import Final, Literal, get_args

Command = Literal[
    "undo",
    "rollback",
    "redo",
    "retry",
    "takeover",
    "handle",
    "hand_back",
    "resume",
    "message",
    "checkpoint",
    "cancel",
    "close",
]
COMMANDS: Final[tuple[Command, ...]] = get_args(Command)

RUN_WORKFLOW: Final = "takeback.run"

STATUS_QUERY: Final = "recovery.status"
EVENTS_QUERY: Final = "recovery.events"
STATE_QUERY: Final = "takeback.state"
LOG_GREW_SIGNAL: Final = "takeback.log_grew"

STATE_ATTRIBUTE: Final = "TakebackState"
NEEDS_PERSON_ATTRIBUTE: Final = "TakebackNeedsPerson"
AGENT_MEMO: Final = "TakebackAgent"
LABEL_MEMO: Final = "TakebackLabel"
WORKSPACE_MEMO: Final = "TakebackWorkspace"

WATCH_ACTIVITY: Final = "takeback.watch"
READ_ACTIVITY: Final = "takeback.read"
DRAIN_ACTIVITY: Final = "takeback.drain"
INSPECT_ACTIVITY: Final = "takeback.inspect"
HOLD_ACTIVITY: Final = "takeback.hold"
STOP_ACTIVITY: Final = "takeback.stop"
LAUNCH_ACTIVITY: Final = "takeback.launch"
RELEASE_ACTIVITY: Final = "takeback.release"
CHECKPOINT_ACTIVITY: Final = "takeback.checkpoint"
REVERT_ACTIVITY: Final = "takeback.revert"
SEAL_ACTIVITY: Final = "takeback.seal"
UNSEAL_ACTIVITY: Final = "takeback.unseal"
CLOSE_ACTIVITY: Final = "takeback.close"

EVENT_SINK: Final = "takeback.events"
SPAN_FIELDS: Final = frozenset({"state", "since"})
"""Kept with an event for its span, and no part of the event itself."""

STARTED: Final = "execution.started"
PROGRESS: Final = "execution.progress"
FAILED: Final = "execution.failed"
RETRIED: Final = "execution.retried"
PAUSED: Final = "execution.paused"
RESUMED: Final = "execution.resumed"
CANCELLED: Final = "execution.cancelled"
COMPLETED: Final = "execution.completed"

FAILURE_ITEM: Final = "failure"
START_CHECKPOINT: Final = "start"
FILES_KIND: Final = "files"

HOME_VARIABLE: Final = "TAKEBACK_HOME"
RUN_VARIABLE: Final = "TAKEBACK_RUN"
LAUNCH_VARIABLE: Final = "TAKEBACK_LAUNCH"
SERVICE_VARIABLE: Final = "TAKEBACK_SERVICE"


def handler(command: Command) -> str:
    """The name of a command's signal, and of its update."""
    return f"recovery.{command}"


def spelling(command: Command) -> str:
    """A command as it is typed after `takeback`."""
    return command.replace("_", "-")
