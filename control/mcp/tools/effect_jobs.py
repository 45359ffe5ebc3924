"""What each tool does outside the workspace. These run in the effect process, and import their kind on first use."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from typing import IO, Any

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.effects.base.recorder import current
from takeback.effects.sql.engines import engine_of

MOST_OUTPUT_MB = 256
_OUTPUT_READ = 1 << 20
_PRIVATE_HEADERS = ("set-cookie", "authorization", "proxy-authorization")


def track(targets: tuple[str, ...]) -> Json:
    """Take the first snapshots, which may be of any size, and hold the log's lock meanwhile."""
    from takeback.control.operations.session import Session
    from takeback.control.runs.track import ProjectTracking, read_targets

    recorder = current()
    assert recorder and recorder.run
    wanted = read_targets(targets, Session(True, {}).absolute)
    here = ProjectTracking(recorder.run.home, recorder.run.spec.workspace, recorder.run, check_gate=recorder.check_gate)
    return {"warnings": here.track(wanted)}


def http_request(
    method: str, url: str, headers: dict[str, str] | None, json: Any, body: str | None, undo: Json | None, restore: bool
) -> Json:
    from takeback.effects import http
    from takeback.effects.http.bodies import TRUNCATED

    compensation = http.Undo(**undo) if undo else None
    response = http.perform(method, url, headers, json, body, http.Restore() if restore else compensation)
    shown = {name: value for name, value in response.headers.items() if name not in _PRIVATE_HEADERS}
    is_binary = b"\0" in response.content[:8000]
    text = f"({len(response.content):,} bytes that are not text)" if is_binary else response.text
    cut = {"truncated": True} if response.extensions[TRUNCATED] else {}
    return {"status": response.status_code, "headers": shown, "body": text, **cut}


def run_sql(url: str, sql: str, parameters: list[Any] | None, irreversible: bool, most_rows: int) -> Json:
    engine = engine_of(url)
    result = engine.execute(engine.absolute(url), sql, parameters, irreversible, most_rows)
    return {name: value for name, value in vars(result).items() if name != "note" or value}


def send_mail(headers: dict[str, str | None], body: str, hold: str | None) -> Json:
    from takeback.effects import mail

    message = EmailMessage()
    for name, value in headers.items():
        if value and value.splitlines() != [value]:
            raise TakebackError("bad_mail", f"The mail was not sent. Its {name} must be one line.")
        if value:
            message[name] = value
    message.set_content(body)
    return {"messageId": mail.send(message, hold).message_id}


def cloud_call(service: str, operation: str, parameters: Json, region: str | None) -> Json:
    from takeback.effects import cloud

    return {"response": cloud.perform(service, operation, parameters, region)}


def run_command(command: list[str], undo: list[str] | None, folder: str, timeout: float) -> Json:
    from takeback.effects import commands

    # Files, since what it leaves running would hold a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        streams: Json = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        try:
            with _process_group() as group, _output_limit(group, [output, errors]):
                done = commands.run(command, undo=undo, cwd=folder, timeout=timeout, process_group=group, **streams)
        except subprocess.TimeoutExpired:
            reason = f"It was killed after {timeout:g} s. Its last output: {_read(output)}{_read(errors)}"
            raise TakebackError("timed_out", reason) from None
        return {"exitCode": done.returncode, "stdout": _read(output), "stderr": _read(errors)}


@contextmanager
def _process_group() -> Iterator[int]:
    """Make a group whose processes are killed at an exception, and also if this process is. Otherwise they stay."""
    with subprocess.Popen(["/bin/sh", "-c", "read line; kill -9 0"], stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid
        leader.kill()


@contextmanager
def _output_limit(group: int, files: list[IO[bytes]]) -> Iterator[None]:
    """Kill a group that would fill the disk, on which a revert needs room too."""
    ended = threading.Event()
    exceeded = threading.Event()

    def watch() -> None:
        while not ended.wait(0.05):
            if sum(os.fstat(file.fileno()).st_size for file in files) > MOST_OUTPUT_MB << 20:
                exceeded.set()
                with suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    if exceeded.is_set():
        raise TakebackError("too_large", f"It was killed, because it had printed more than {MOST_OUTPUT_MB} MB.")


def _read(file: IO[bytes]) -> str:
    """Return a file's text, or its end if it is long."""
    skipped = file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_READ))
    text = file.read(_OUTPUT_READ).decode(errors="replace")
    return f"[{skipped:,} bytes left out]{text}" if skipped else text
