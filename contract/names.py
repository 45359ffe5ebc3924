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
    "approve",
    "reject",
    "message",
    "checkpoint",
    "cancel",
    "close",
]
COMMANDS: Final[tuple[Command, ...]] = get_args(Command)
REVERTS: Final[tuple[Command, ...]] = ("undo", "rollback", "redo")
DECISIONS: Final[tuple[Command, ...]] = ("approve", "reject")

TroubleKind = Literal[
    "limit",  # of rate, usage or capacity
    "context",
    "crash",
    "hang",
    "lost",
    "question",
    "login",  # not authenticated, or the account cannot pay
    "missing",  # not installed, or not allowed on this worker
    "gone",  # the agent says for certain that it has no such conversation
    "untraceable",  # it met a program that does not work while it is traced
    "startup",  # anything else before the prompt was sent
]
BUILT_IN_AGENTS: Final = ("claude", "codex", "gemini", "opencode")

RUN_WORKFLOW: Final = "takeback.run"
KEEPER_WORKFLOW: Final = "takeback.keeper"
ARCHIVE_WORKFLOW: Final = "takeback.shelf"
"""It holds archived steps, or a chunk of a carryover on its way to the next history."""
HELD_WORKFLOW: Final = "takeback.held"
"""It wakes when a step's mail is due, in case the step's workflow has been cut off."""
LOST_MACHINE_WORKFLOW: Final = "takeback.farewell"
SHARED_QUEUE: Final = "takeback-runs"
"""Every worker of a cluster serves it."""
KEEPER_PREFIX: Final = "takeback/"
PROTECTED_PATCH: Final = "takeback-1"
REDACTED_PATCH: Final = "takeback-redacted"
FAILING_CHILD_PATCH: Final = "takeback-failing-child"
UNCACHED_PATCH: Final = "takeback-uncached"
STUCK_PATCH: Final = "takeback-stuck"
NOT_REDONE_PATCH: Final = "takeback-not-redone"
LONG_PATCH: Final = "takeback-long"
CUT_OFF_PATCH: Final = "takeback-cut-off"
CANCEL_PATCH: Final = "takeback-cancel"
ROLLED_BACK_PATCH: Final = "takeback-rolled-back"
REVERT_RULES_PATCH: Final = "takeback-revert-rules"
STAYS_FAILED_PATCH: Final = "takeback-stays-failed"
END_RECORDING_PATCH: Final = "takeback-end-recording"
RETRY_AFTER_CANCEL_PATCH: Final = "takeback-retry-after-cancel"
PLUGIN_RUNS: Final = f"WorkflowType = '{KEEPER_WORKFLOW}' OR TemporalChangeVersion = '{PROTECTED_PATCH}'"
"""A visibility query. Temporal lists a workflow's patches by itself."""
ALL_RUNS: Final = f"(WorkflowType = '{RUN_WORKFLOW}' OR {PLUGIN_RUNS})"

STATUS_QUERY: Final = "recovery.status"
EVENTS_QUERY: Final = "recovery.events"
STATE_QUERY: Final = "takeback.state"
CARRYOVER_QUERY: Final = "takeback.parcel"
"""It answers with a chunk of the packed `Carryover`."""
ENTRIES_QUERY: Final = "takeback.entries"
HOLDS_QUERY: Final = "takeback.holds"
SAVED_RUN_QUERY: Final = "takeback.saved_run"
LOG_GREW_SIGNAL: Final = "takeback.log_grew"
SAVED_SIGNAL: Final = "takeback.saved"
EFFECTS_SIGNAL: Final = "takeback.effects"
ENDED_LATE_SIGNAL: Final = "takeback.landed"
FAILING_SIGNAL: Final = "takeback.failing"
PARENT_HOLDS_SIGNAL: Final = "takeback.parent_holds"
UNHANDLED_SIGNAL: Final = "takeback.unhandled"
LOOKED_UP_UPDATE: Final = "takeback-looked-up-"
"""Begins the id of an update whose sender has just found out that this workflow has the run it means."""
STEP_ASIDE_SIGNAL: Final = "takeback.step_aside"
START_WINDOW_SIGNAL: Final = "takeback.start_window"

STEP_HEADER: Final = "takeback-step"
RETRIED_HEADER: Final = "takeback-retried"
PARENT_HEADER: Final = "takeback-parent"
APPROVED_HEADER: Final = "takeback-approved"
"""On a child workflow that has passed its `approve=`."""
CARRIED_HEADER: Final = "takeback-carried"
EXECUTION_HEADER: Final = "takeback-execution"
"""The execution that has scheduled an activity which may change something. A reset's copy of it must not run it."""
RESET: Final = "takeback.Reset"
"""The type of the error with which such an activity is refused."""
ENCRYPTED_ENCODING: Final = b"binary/takeback-aes-256-gcm"

MOVING: Final = "moving"
"""The code of a refusal, and a word in a query's error, while a run crosses to its next history. Ask again."""
MACHINE_AWAY: Final = "machine_away"
MOVED_AWAY: Final = "moved_away"
NO_CHANNEL: Final = "no_channel"
NOT_IN_STORE: Final = "not_in_store"
STORE_UNREACHABLE: Final = "store_unreachable"
NEEDS_APPROVAL: Final = "takeback.NeedsApproval"
"""The type of the error with which a worker refuses an activity that nobody has approved."""

STATE_ATTRIBUTE: Final = "TakebackState"
NEEDS_PERSON_ATTRIBUTE: Final = "TakebackNeedsPerson"
AGENT_MEMO: Final = "TakebackAgent"
STUCK_MEMO: Final = "TakebackStuck"
NOT_REDONE_MEMO: Final = "TakebackNotRedone"
FAILED_MEMO: Final = "TakebackFailed"
STARTED_MEMO: Final = "TakebackStarted"
SINCE_MEMO: Final = "TakebackSince"
ATTACHED_MEMO: Final = "TakebackAttached"
LABEL_MEMO: Final = "TakebackLabel"
WORKSPACE_MEMO: Final = "TakebackWorkspace"
KEEPER_MEMO: Final = "TakebackKeeper"
KEEPER_RUN_MEMO: Final = "TakebackKeeperRun"
RUN_MEMO: Final = "TakebackRun"
ORIGIN_MEMO: Final = "TakebackOrigin"
TASK_MEMO: Final = "TakebackTask"
"""It says nothing. Setting it is a command, for a workflow task that must have one."""
KEY_MEMO: Final = "TakebackKey"
FULL_MEMO: Final = "TakebackFull"
END_MEMO: Final = "TakebackEnd"
"""Where a workflow has left its run: with a keeper, or in its own history until the undo window ends."""

WATCH_ACTIVITY: Final = "takeback.watch"
READ_ACTIVITY: Final = "takeback.read"
DRAIN_ACTIVITY: Final = "takeback.drain"
INSPECT_ACTIVITY: Final = "takeback.inspect"
HOLD_ACTIVITY: Final = "takeback.hold"
SPARE_ACTIVITY: Final = "takeback.spare"
STOP_ACTIVITY: Final = "takeback.stop"
LAUNCH_ACTIVITY: Final = "takeback.launch"
RELEASE_ACTIVITY: Final = "takeback.release"
CHECKPOINT_ACTIVITY: Final = "takeback.checkpoint"
REVERT_ACTIVITY: Final = "takeback.revert"
REVERT_SEVERAL_ACTIVITY: Final = "takeback.revert_several"
REVERT_ACTIVITIES: Final = (REVERT_ACTIVITY, REVERT_SEVERAL_ACTIVITY)
SEARCH_ACTIVITY: Final = "takeback.search"
DELIVER_ACTIVITY: Final = "takeback.deliver"
STEP_EFFECTS_ACTIVITY: Final = "takeback.step_effects"
ARCHIVE_ACTIVITY: Final = "takeback.seal"
"""In this stored name and the next, to seal is to archive."""
LOAD_SEGMENT_ACTIVITY: Final = "takeback.unseal"
END_RECORDING_ACTIVITY: Final = "takeback.end_recording"
CLOSE_ACTIVITY: Final = "takeback.close"
BEGIN_ACTIVITY: Final = "takeback.begin"
PACK_ACTIVITY: Final = "takeback.pack"
FETCH_ACTIVITY: Final = "takeback.fetch"
CHILD_ACTIVITY: Final = "takeback.ask_child"
KEEP_ACTIVITY: Final = "takeback.keep"
VERIFY_ACTIVITY: Final = "takeback.verify_keeper"
APPROVAL_ACTIVITY: Final = "takeback.needs_approval"
SENT_AT_ACTIVITY: Final = "takeback.sent_at"
RECORD_ACTIVITY: Final = "takeback.record_journal"
CLAIM_ACTIVITY: Final = "takeback.claim_journal"
PASS_ON_ACTIVITY: Final = "takeback.pass_on"
WATCH_HELD_ACTIVITY: Final = "takeback.watch_held"
CHECK_HELD_ACTIVITY: Final = "takeback.check_held"
NOTIFY_ACTIVITY: Final = "takeback.notify"
RESET_ACTIVITY: Final = "takeback.read_abandoned_branch"
BOOKKEEPING_ACTIVITIES: Final = (
    *(BEGIN_ACTIVITY, PACK_ACTIVITY, FETCH_ACTIVITY, KEEP_ACTIVITY, VERIFY_ACTIVITY, RECORD_ACTIVITY),
    *(CLAIM_ACTIVITY, PASS_ON_ACTIVITY, WATCH_HELD_ACTIVITY, APPROVAL_ACTIVITY, NOTIFY_ACTIVITY, RESET_ACTIVITY),
    SENT_AT_ACTIVITY,
)
"""The plugin's activities that change nothing outside Temporal, so a reset may repeat or forget them."""
STAND_IN_ACTIVITY: Final = "takeback.notify_instead"
ANSWER_ACTIVITY: Final = "takeback.answer"
TAKE_ACTIVITY: Final = "takeback.take"
SETTLE_ACTIVITY: Final = "takeback.settle"
LEAVE_ACTIVITY: Final = "takeback.leave"
PURGE_ACTIVITY: Final = "takeback.purge"

EVENT_SINK: Final = "takeback.events"
STATE_SINK: Final = "takeback.save_state"
UNCACHED_WORKER: Final = "takeback.uncached"
HINTS_SOURCE: Final = "takeback.hints"
SPAN_FIELDS: Final = frozenset({"state", "since", "error", "tool"})
"""Kept with an event for its span, and no part of the event itself."""

STARTED: Final = "execution.started"
PROGRESS: Final = "execution.progress"
FAILED: Final = "execution.failed"
RETRIED: Final = "execution.retried"
PAUSED: Final = "execution.paused"
RESUMED: Final = "execution.resumed"
CANCELLED: Final = "execution.cancelled"
COMPLETED: Final = "execution.completed"

CLOSING_NOTE: Final = "Everything stays as it is, and nothing more can be undone or redone."
"""It holds for a run whose work is kept, and for one that was rolled back."""

FAILURE_ITEM: Final = "failure"
START_CHECKPOINT: Final = "start"
FILES_KIND: Final = "files"
LOG_REF: Final = "log:"
STEP_REF: Final = "step:"
"""Before a step's key, in the reference to what it has journaled."""
UNUSABLE: Final = "unusable"
"""In place of a policy table's settings: what is wrong with it."""

HOME_VARIABLE: Final = "TAKEBACK_HOME"
RUN_VARIABLE: Final = "TAKEBACK_RUN"
LAUNCH_VARIABLE: Final = "TAKEBACK_LAUNCH"
SERVICE_VARIABLE: Final = "TAKEBACK_SERVICE"
EPOCH_VARIABLE: Final = "TAKEBACK_EPOCH"
STORE_KEY_VARIABLE: Final = "TAKEBACK_STORE_KEY"


def handler(command: Command) -> str:
    """The name of a command's signal, and of its update."""
    return f"recovery.{command}"


COMMAND_BY_HANDLER: Final = {handler(command): command for command in COMMANDS}


def keeper_id(run_id: str, aside: str | None = None) -> str:
    """The id of a run's keeper. One whose run id is used again moves `aside`, to an id of its own."""
    return f"{KEEPER_PREFIX}{run_id}" + (f"/{aside[:12]}" if aside else "")


def name_of_execution(run_id: str, execution_id: str) -> str:
    """What a run is called once its id has been used again. A keeper that starts only then has this id."""
    return f"{keeper_id(run_id)}/{execution_id}"


def claim_id(execution_id: str) -> str:
    """The id of the workflow that says which keeper has taken a closed history's journal. It can start only once."""
    return f"{KEEPER_PREFIX}claim-{execution_id}"


def lost_machine_workflow_id(key: str, epoch: int) -> str:
    return f"{KEEPER_PREFIX}farewell/{key}/{epoch}"


def spelling(command: Command) -> str:
    """A command as it is typed after `takeback`."""
    return command.replace("_", "-")
