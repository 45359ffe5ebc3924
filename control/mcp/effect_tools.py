"""A tool for each kind of effect outside the workspace."""

import os
import subprocess
import tempfile
from email.message import EmailMessage
from typing import IO, Annotated, Any

from pydantic import Field

from takeback.contract.errors import TakebackError
from takeback.contract.models import Json
from takeback.control.mcp.call import Call
from takeback.control.mcp.effect_tool import EffectTool
from takeback.control.mcp.secrets import resolved
from takeback.control.mcp.tool import Arguments, Text
from takeback.effects.databases import engine_of
from takeback.store.effect_log import StoredEffect

_OUTPUT_READ = 1 << 20
_PRIVATE_HEADERS = ("set-cookie", "authorization", "proxy-authorization")

Words = Annotated[list[str], Field(min_length=1)]
Document = dict[str, Any] | list[Any]


class Compensation(Arguments):
    method: Text
    url: Text
    """Whole, or a path from / on the same host."""
    headers: dict[str, str] | None = None
    json_: Document | None = Field(None, alias="json")
    data: dict[str, str] | None = None
    """A form, in place of json."""


class HttpRequest(EffectTool):
    """Send one HTTP request. A POST, PUT, PATCH or DELETE can be taken back only if the person's policy has a rule
    for it, or allows the host and you give `undo` or `restore`. Otherwise it is sent all the same, and is irreversible.
    Any status is a result, and redirects are not followed. If its outcome is `unknown`, check before you repeat it."""

    name, title = "http_request", "Send an HTTP request"

    method: Text
    url: Text
    headers: dict[str, str] | None = None
    """A value may hold ${NAME}, where the policy lets that variable go to this host."""
    json_: Document | None = Field(None, alias="json")
    body: str | None = None
    """Text, in place of json."""
    undo: Compensation | None = None
    """The request that takes this one back. {response.id} in it stands for that field of this one's response."""
    restore: bool = False
    """For PUT, PATCH and DELETE: read the resource first, and put that back on undo."""

    def act(self, call: Call) -> Json:
        from takeback.effects import http

        if self.undo and self.restore:
            raise TakebackError("malformed", "Nothing was done. Give undo or restore, not both.")
        undo = http.Undo(**self.undo.model_dump(by_alias=True)) if self.undo else None
        response = http.perform(
            self.method, self.url, self.headers, self.json_, self.body, http.Restore() if self.restore else undo
        )
        headers = {name: value for name, value in response.headers.items() if name not in _PRIVATE_HEADERS}
        is_binary = b"\0" in response.content[:8000]
        body = f"({len(response.content):,} bytes that are not text)" if is_binary else response.text
        return {"status": response.status_code, "headers": headers, "body": body}


class RunSql(EffectTool):
    """Run SQL on PostgreSQL or SQLite, as one transaction: queries, writes and migrations. The inverse is captured
    for you, so write none. A statement that cannot be inverted is refused before it runs."""

    name, title = "run_sql", "Run SQL"

    url: Text
    """postgresql://… or sqlite:///path. ${NAME}, alone, stands for the URL in that variable."""
    sql: Text
    """One statement, or several with no parameters."""
    parameters: list[str | int | float | bool | None] | None = None
    """For %s in PostgreSQL, and ? in SQLite."""
    irreversible: bool = False
    """Run it even if it cannot be inverted. Ask the person first."""
    max_rows: Annotated[int, Field(ge=0, le=1000)] = 100

    def act(self, call: Call) -> Json:
        url = resolved(self.url, call.run)
        engine = engine_of(url)
        result = engine.execute(engine.absolute(url), self.sql, self.parameters, self.irreversible, self.max_rows)
        return dict(vars(result))


class SendMail(EffectTool):
    """Queue a plain-text mail for the policy's SMTP server. It waits in an outbox until `reversibleUntil`, and an
    undo before then means that it never leaves. Once it has left, it cannot be taken back."""

    name, title = "send_mail", "Queue a mail"

    to: Annotated[list[Text], Field(min_length=1)]
    subject: str
    body: str
    cc: list[Text] | None = None
    bcc: list[Text] | None = None
    sender: Text | None = None
    """By default, the policy's."""
    hold: Text | None = None
    """How long it waits, such as 30s or 10m. Leave it to the policy unless the person has asked."""

    def act(self, call: Call) -> Json:
        from takeback.effects import mail

        message = EmailMessage()
        lists = {name: ", ".join(each or ()) for name, each in (("To", self.to), ("Cc", self.cc), ("Bcc", self.bcc))}
        for name, value in {**lists, "From": self.sender, "Subject": self.subject}.items():
            if value and value.splitlines() != [value]:
                raise TakebackError("bad_mail", f"The mail was not sent. Its {name} must be one line.")
            if value:
                message[name] = value
        message.set_content(self.body)
        return {"messageId": mail.send(message, self.hold).message_id}


class CloudCall(EffectTool):
    """Call one AWS operation, as boto3 would. S3 buckets and objects, SQS queues and EC2 instances that you create
    are torn down on undo, and S3 objects that you overwrite or delete are put back. Any other call that changes
    something is made all the same, and is irreversible."""

    name, title = "cloud_call", "Call an AWS operation"

    service: Text
    """Such as s3, sqs or ec2."""
    operation: Text
    """Such as create_bucket."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """By boto3's names, such as {"Bucket": "reports"}."""
    region: Text | None = None

    def act(self, call: Call) -> Json:
        from takeback.effects import cloud

        return {"response": cloud.perform(self.service, self.operation, self.parameters, self.region)}


class RunCommand(EffectTool):
    """Run a program, with no shell and no input. What it changes in the workspace can be undone. What it does
    elsewhere is taken back only by the `undo` command that you give, and a push or a publish is irreversible.
    Any exit status is a result."""

    name, title = "run_command", "Run a command"

    command: Words
    """The program and its arguments. For a shell line: ["sh", "-c", "…"]."""
    undo: Words | None = None
    """A command that takes back what it does outside the workspace."""
    cwd: Text = "."
    """From the top of the workspace."""
    timeout: Annotated[float, Field(gt=0, le=3600)] = 120
    """Seconds."""

    @property
    def files_label(self) -> str:
        return f"Files changed by {os.path.basename(self.command[0])}"

    def doubt_about(self, stored: StoredEffect) -> str | None:
        if self.undo is None:
            return "It has no undo command, so only what it changed in the workspace can be taken back."
        return (
            None if stored.outcome == "ok" else "It did not end well, so only a person can have its undo command run."
        )

    def act(self, call: Call) -> Json:
        from takeback.effects import commands

        # Files, since what it leaves running would hold a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            streams: Json = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            folder = os.path.join(call.here, self.cwd)
            try:
                done = commands.run(self.command, undo=self.undo, cwd=folder, timeout=self.timeout, **streams)
            except subprocess.TimeoutExpired:
                reason = f"It was killed after {self.timeout:g} s. Its last output: {_read(output)}{_read(errors)}"
                raise TakebackError("timed_out", reason) from None
            return {"exitCode": done.returncode, "stdout": _read(output), "stderr": _read(errors)}


def _read(file: IO[bytes]) -> str:
    """Its end, if it is long."""
    skipped = file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_READ))
    text = file.read(_OUTPUT_READ).decode(errors="replace")
    return f"[{skipped:,} bytes left out]{text}" if skipped else text


TOOLS = (HttpRequest, RunSql, SendMail, CloudCall, RunCommand)
