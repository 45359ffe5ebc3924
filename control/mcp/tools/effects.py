"""A tool for each kind of effect outside the workspace."""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.mcp.call import McpCall
from takeback.control.mcp.secrets import resolved
from takeback.control.mcp.tools import effect_jobs
from takeback.control.mcp.tools.base import LONGEST_TEXT, MOST_TEXTS, WITHOUT_NUL, Arguments, Text, Texts
from takeback.control.mcp.tools.effect_base import DEFAULT_TIMEOUT, EffectTool
from takeback.store.runs.effect_log import StoredEffect

_TO_START_A_COMMAND = 30

Work = Callable[[], Json]
Seconds = Annotated[float, Field(gt=0, le=3600)]
Words = Annotated[list[str], Field(min_length=1)]
Document = dict[str, Any] | list[Any]


class UndoRequest(Arguments):
    method: Text
    url: Text
    """Whole, or a path from / on the same host."""
    headers: dict[str, str] | None = None
    json_: Document | None = Field(None, alias="json")
    data: dict[str, str] | None = None
    """A form, in place of json."""


class _Timed(EffectTool):
    timeout: Seconds = DEFAULT_TIMEOUT
    """Seconds, after which the call is stopped."""

    @property
    def time_limit(self) -> float:
        return self.timeout


class HttpRequestTool(_Timed):
    """Send one HTTP request. A POST, PUT, PATCH or DELETE can be taken back only if the person's policy has a rule
    for it, or allows the host and you give `undo` or `restore`. Otherwise it is sent all the same, and is irreversible.
    Any status is a result, and redirects are not followed. If its outcome is `unknown`, check before you repeat it."""

    name = "http_request"
    title = "Send an HTTP request"

    method: Text
    url: Text
    headers: dict[str, str] | None = None
    """A value may hold ${NAME}, where the policy lets that variable go to this host."""
    json_: Document | None = Field(None, alias="json")
    body: str | None = None
    """Text, in place of json."""
    undo: UndoRequest | None = None
    """The request that takes this one back. {response.id} in it stands for that field of this one's response."""
    restore: bool = False
    """For PUT, PATCH and DELETE: read the resource first, and put that back on undo."""

    def work(self, call: McpCall) -> Work:
        if self.undo and self.restore:
            raise TakebackError("malformed", "Nothing was done. Give undo or restore, not both.")
        undo = self.undo.model_dump(by_alias=True) if self.undo else None
        request = (self.method, self.url, self.headers, self.json_, self.body)
        return partial(effect_jobs.http_request, *request, undo, self.restore)


class RunSqlTool(_Timed):
    """Run SQL on PostgreSQL or SQLite, as one transaction: queries, writes and migrations. The inverse is captured
    for you, so write none. A statement that cannot be inverted is refused before it runs."""

    name = "run_sql"
    title = "Run SQL"

    url: Text
    """postgresql://… or sqlite:///path. ${NAME}, alone, stands for the URL in that variable."""
    sql: Annotated[str, Field(min_length=1), WITHOUT_NUL]
    """One statement, or several with no parameters."""
    parameters: list[str | int | float | bool | None] | None = None
    """For %s in PostgreSQL, and ? in SQLite."""
    irreversible: bool = False
    """Run it even if it cannot be inverted. Ask the person first."""
    max_rows: Annotated[int, Field(ge=0, le=1000)] = 100

    def work(self, call: McpCall) -> Work:
        url = resolved(self.url, call.run)
        return partial(effect_jobs.run_sql, url, self.sql, self.parameters, self.irreversible, self.max_rows)


class SendMailTool(EffectTool):
    """Queue a plain-text mail for the policy's SMTP server. It waits in an outbox until `reversibleUntil`, and an
    undo before then means that it never leaves. Once it has left, it cannot be taken back."""

    name = "send_mail"
    title = "Queue a mail"

    to: Texts
    subject: Annotated[str, Field(max_length=LONGEST_TEXT)]
    body: str
    cc: Annotated[list[Text], Field(max_length=MOST_TEXTS)] | None = None
    bcc: Annotated[list[Text], Field(max_length=MOST_TEXTS)] | None = None
    sender: Text | None = None
    """By default, the policy's."""
    hold: Text | None = None
    """How long it waits, such as 30s or 10m. Leave it to the policy unless the person has asked."""

    def work(self, call: McpCall) -> Work:
        lists = {name: ", ".join(each or ()) for name, each in (("To", self.to), ("Cc", self.cc), ("Bcc", self.bcc))}
        headers = {**lists, "From": self.sender, "Subject": self.subject}
        return partial(effect_jobs.send_mail, headers, self.body, self.hold)


class CloudCallTool(_Timed):
    """Call one AWS operation, as boto3 would. S3 buckets and objects, SQS queues and EC2 instances that you create
    are torn down on undo, and S3 objects that you overwrite or delete are put back. Any other call that changes
    something is made all the same, and is irreversible."""

    name = "cloud_call"
    title = "Call an AWS operation"

    service: Text
    """Such as s3, sqs or ec2."""
    operation: Text
    """Such as create_bucket."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """By boto3's names, such as {"Bucket": "reports"}."""
    region: Text | None = None

    def work(self, call: McpCall) -> Work:
        return partial(effect_jobs.cloud_call, self.service, self.operation, self.parameters, self.region)


class RunCommandTool(EffectTool):
    """Run a program, with no shell and no input. What it changes in the workspace can be undone. What it does
    elsewhere is taken back only by the `undo` command that you give, and a push or a publish is irreversible.
    Any exit status is a result."""

    name = "run_command"
    title = "Run a command"

    command: Words
    """The program and its arguments. For a shell line: ["sh", "-c", "…"]."""
    undo: Words | None = None
    """A command that takes back what it does outside the workspace."""
    cwd: Text = "."
    """From the top of the workspace."""
    timeout: Seconds = 120
    """Seconds."""

    @property
    def time_limit(self) -> float:
        """The limit of the whole call. The command's own timeout comes first, and tells what it printed."""
        return self.timeout + _TO_START_A_COMMAND

    @property
    def files_label(self) -> str:
        return f"Files changed by {os.path.basename(self.command[0])}"

    def why_not_reversible(self, stored: StoredEffect) -> str | None:
        if self.undo is None:
            return "It has no undo command, so only what it changed in the workspace can be taken back."
        return (
            None if stored.outcome == "ok" else "It did not end well, so only a person can have its undo command run."
        )

    def work(self, call: McpCall) -> Work:
        folder = os.path.join(call.here, self.cwd)
        return partial(effect_jobs.run_command, self.command, self.undo, folder, self.timeout)


TOOLS = (HttpRequestTool, RunSqlTool, SendMailTool, CloudCallTool, RunCommandTool)
