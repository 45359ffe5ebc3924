"""The API's JSON, for its OpenAPI description. Answers may gain keys."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from takeback.contract.json_type import Json
from takeback.contract.model.base import Event, Model, Phase, State

Way = Literal["plugin", "supervised", "attached"]


class ApiModel(Model):
    """A schema of the API. OpenAPI publishes it without the prefix, and generated clients depend on that name."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls.__name__ = cls.__qualname__ = cls.__name__.removeprefix("Api")
        super().__init_subclass__(**kwargs)


class ApiError(ApiModel):
    code: str
    reason: str
    can: list[str]
    labels: list[str] = Field(
        default=[], description="Of the actions that are in the way, or the paths that match none."
    )


class ApiSession(ApiModel):
    name: str
    role: Literal["operator", "viewer"]
    version: str
    temporal: str


class ApiListedRun(ApiModel):
    run_id: str
    workflow_id: str
    way: Way
    state: State | None
    standing: str  # The result of `run_phase.phase_of`.
    needs_person: bool
    failed: bool
    not_redone_count: int
    agent: Json
    closed: bool
    label: str | None
    workspace: str | None
    started_at: str


class ApiRuns(ApiModel):
    stamp: str
    runs: list[ApiListedRun]
    next: str | None = Field(description="The `page` that follows.")
    need_person: int
    not_listed: list[str] = Field(description="Why runs are left out that cannot be decoded.")


class ApiEntry(ApiModel):
    """An action, with the keys that it has in the status and `canUndo`, or a checkpoint, with `canRollBack`."""

    type: Literal["action", "checkpoint"]
    position: int
    id: str
    label: str


class ApiPastRequest(ApiModel):
    """Who asked for what. A message also has its `text`, `autoRun`, and the `question` that it answered.

    An approve or a reject has the ids of its `actions`.
    """

    id: str
    at: str
    command: str
    actor: Literal["human", "agent"]
    by: str | None
    reason: str | None
    forced: bool


class ApiTimeline(ApiModel):
    entries: list[ApiEntry]
    requests: list[ApiPastRequest] = Field(
        description="The newest, oldest first. A page of older entries has them all."
    )
    before: int | None = Field(description="For the page of older entries.")


class ApiNamed(ApiModel):
    id: str
    label: str


class ApiItem(ApiNamed):
    problem: str | None
    handled: bool


class ApiCard(ApiModel):
    id: str = Field(description="The same for one failure. Send it as `ifFailure`.")
    at: str
    kind: Literal["failure", "stuck", "takeover"]
    phase: Phase | None
    cause: str | None
    exit_code: int | None
    action: ApiNamed | None
    details: str
    output_end: int | None = Field(description="Where the output of the newest failed launch ends.")
    hand_back: Literal["step", "workflow", "ended", "agent", "command"] | None = Field(
        description="What a hand-back of the failure settles. `ended` is a workflow that cannot go on."
    )
    more_failures: int
    items: list[ApiItem]


class ApiArgument(ApiModel):
    name: str
    text: str = Field(description="The value as JSON.")
    cut: bool = Field(description="The text is only its start.")


class ApiApproval(ApiNamed):
    """A step that waits for approval. Send its `id` as the `action` of `approve` or `reject`."""

    tool: str
    asked_at: str
    until: str | None
    arguments: list[ApiArgument] | None = Field(description="Null for a viewer.")


class ApiRetry(ApiModel):
    left: int
    refusal: str | None
    can_force: bool


class ApiLinks(ApiModel):
    temporal: str | None
    trace: str | None


class ApiView(ApiModel):
    stamp: str
    now: str
    order: tuple[str, int] = Field(description="Of two views, the one with the greater pair is the newer.")
    way: Way
    standing: str  # The result of `run_phase.phase_of`.
    failed: bool
    status: Json = Field(description="As `takeback status --json`.")
    timeline: ApiTimeline
    card: ApiCard | None
    approvals: list[ApiApproval]
    not_redone: Json | None = Field(description="The `count` and `items` that a redo has failed to bring back.")
    notices: list[str]
    question: str | None = Field(description="The open question, whole.")
    undo: ApiNamed | None
    rollback: ApiNamed | None = Field(description="The checkpoint that a bare rollback goes to, if it has work to do.")
    undo_by_path: bool
    may_revert: bool = Field(description="Nothing bars reverts as such, as a takeover or another revert does.")
    retry: ApiRetry
    redo: bool
    output: dict[Literal["size"], int] | None
    workspace: Json
    links: ApiLinks
    trace_id: str | None


class ApiDiff(ApiModel):
    """As `takeback diff --json`."""

    files: list[Json]
    git: list[str]
    effects: list[Json]
    truncated: bool


class ApiOutput(ApiModel):
    text: str
    start: int = Field(alias="from")
    to: int
    size: int


class ApiAsked(ApiModel):
    """Any other key is a field of the command's signal, such as `to`, `force`, `text`, `reason` or `ifVersion`."""

    model_config = ConfigDict(extra="allow", defer_build=False)

    command: Literal[
        "undo", "rollback", "redo", "retry", "takeover", "handle", "hand-back", "resume", "message", "checkpoint",
        "approve", "reject", "cancel", "close",
    ]  # fmt: skip
    if_failure: str | None = Field(default=None, description="Refuse unless this is still the id of the run's card.")
    if_question: str | None = Field(
        default=None, description="Refuse unless this is the id of the status's `question`, or `none` if it has none."
    )

    def signal_fields(self) -> Json:
        named = self.model_dump(by_alias=True, include={"if_failure", "if_question"}, exclude_none=True)
        return {**(self.model_extra or {}), **named}


class ApiPreview(ApiModel):
    """As `takeback rollback --dry-run --json`."""

    version: int = Field(description="Send it as `ifVersion`.")
    checkpoint: ApiNamed | None
    stops_agent: bool
    actions: list[Json]
    more_actions: int
    migrations_left: list[ApiNamed] = Field(description="Changes of a schema that stay, while earlier files go back.")
    hosts: list[str] = Field(description="What the actions connected to.")
    all_hosts_known: bool
    can_force: bool = Field(description="Force would move something that stays without it.")


class ApiOutcome(ApiModel):
    event: Event | None
    result: Json | None = Field(description="Of a revert, as `takeback undo --json`, with long lists cut.")


class ApiWorkspace(ApiModel):
    run_id: str
    path: str
    rebuilt: bool
    notice: Any


class ApiPlace(ApiModel):
    """A folder with its `entries`, or a file with its `text`."""

    path: str
    kind: str
    truncated: bool
