"""Send an alert by the policy's webhook or command. An error names neither, since either may hold a secret."""

import http.client
import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from collections.abc import Mapping

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.policy.settings import NotifySettings

TIMEOUT = 8.0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def send(settings: NotifySettings, channel: str, alert: Json, variables: Mapping[str, str] | None = None) -> None:
    """Send an alert on one channel. The command gets this process's variables, and any others among `variables`."""
    body = json.dumps(alert).encode()
    if channel == "webhook" and settings.webhook:
        _post(settings.webhook, body)
    elif channel == "command" and settings.command:
        _run(settings.command, body, {**(variables or {}), **os.environ})


def _post(url: str, body: bytes) -> None:
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
    except urllib.error.HTTPError as error:
        raise _failed(f"The webhook answered {error.code}.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise _failed(
            f"The webhook cannot be reached: {getattr(cause, 'strerror', None) or type(cause).__name__}."
        ) from None


def _run(command: list[str], body: bytes, environment: dict[str, str]) -> None:
    # By way of a shell that reports the status: a worker that does not wait for its children cannot read it.
    wrapped = ["sh", "-c", '"$@" >/dev/null 2>&1; echo $?', "sh", *command]
    with subprocess.Popen(
        wrapped, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            status = process.communicate(body + b"\n", TIMEOUT)[0].decode().strip()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise _failed(f"The command did not end within {TIMEOUT:g} s.") from None
    if status != "0":
        raise _failed("The command was not found." if status == "127" else f"The command ended with status {status}.")


def _failed(reason: str) -> TakebackError:
    return TakebackError("notify_failed", reason)
