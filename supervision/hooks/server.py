"""The socket on which a supervisor or a listener answers an agent's hooks."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract.bounded_parsing import OverLimit, parse_json
from takeback.supervision.hook import LARGEST_PAYLOAD

_TIMEOUT = 5.0


def parse_payload(data: bytes) -> dict[str, Any]:
    """Parse a hook's input. A ValueError says what is wrong with it."""
    if len(data) > LARGEST_PAYLOAD:
        raise OverLimit(f"it is larger than {LARGEST_PAYLOAD >> 20} MB")
    payload = parse_json(data.decode(errors="replace"))
    if not isinstance(payload, dict):
        raise ValueError("it is not a JSON object")
    return payload


class HookCall:
    """One hook's request. One that is never answered keeps its agent waiting."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        link.settimeout(_TIMEOUT)
        with link.makefile("rb") as stream:
            event, pid = stream.readline(1000).split()
            data = stream.read(LARGEST_PAYLOAD + 1)
        self.event = event.decode()
        self.pid = int(pid)
        self._data = data

    @property
    def payload(self) -> dict[str, Any]:
        return parse_payload(self._data)

    def allow(self, output: str = "") -> None:
        self._answer(b"+", output)

    def refuse(self, reason: str) -> None:
        self._answer(b"-", reason)

    def _answer(self, sign: bytes, text: str) -> None:
        with suppress(OSError), self._link:
            self._link.sendall(sign + text.encode(errors="replace"))


class HookServer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(os.path.relpath(path))  # The supervisor works in that folder, whose path may be too long.
        self.listener.listen(128)

    def accept(self) -> HookCall | None:
        """Accept a hook's request, or return None if the hook was killed half way."""
        link, _ = self.listener.accept()
        try:
            return HookCall(link)
        except (OSError, ValueError):
            link.close()
            return None

    def close(self) -> None:
        self.listener.close()
        self._path.unlink(missing_ok=True)
