"""The supervisor's end of the hook."""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

LARGEST_PAYLOAD = 64 << 20
_PATIENCE = 5.0


class HookCall:
    """One that is never answered keeps its agent waiting."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        link.settimeout(_PATIENCE)
        with link.makefile("rb") as stream:
            event, pid = stream.readline(1000).split()
            data = stream.read(LARGEST_PAYLOAD)
        self.event, self.pid, self._data = event.decode(), int(pid), data

    @property
    def payload(self) -> dict[str, Any]:
        payload = json.loads(self._data.decode(errors="replace"))
        if not isinstance(payload, dict):
            raise ValueError("it is not a JSON object")
        return payload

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
        """None for a hook that was killed half way."""
        link, _ = self.listener.accept()
        try:
            return HookCall(link)
        except (OSError, ValueError):
            link.close()
            return None

    def close(self) -> None:
        self.listener.close()
        self._path.unlink(missing_ok=True)
