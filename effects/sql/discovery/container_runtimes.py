"""Asking this machine's Docker or Podman about its containers.

None on another is asked, whatever DOCKER_HOST or a context says.
"""

import glob
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

SOCKETS = (
    "/var/run/docker.sock",
    "$XDG_RUNTIME_DIR/docker.sock",
    "$XDG_RUNTIME_DIR/podman/podman.sock",
    "~/.docker/run/docker.sock",
    "~/.docker/desktop/docker.sock",
    "~/.orbstack/run/docker.sock",
    "~/.colima/*/docker.sock",
    "~/.config/colima/*/docker.sock",
    "~/.rd/docker.sock",
    "$TMPDIR/podman/*-api.sock",
)
FAILURES = (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError, AttributeError)
"""Of an engine that is closed to this user, hangs, or gives an answer of another shape."""
_TIMEOUT = 3.0


@dataclass(frozen=True)
class Docker:
    """A client of Docker's API, which Podman's service also has."""

    path: str

    def containers(self) -> list[dict[str, Any]]:
        return list(self._get("/containers/json"))

    def commands(self, container: str) -> list[str]:
        top = self._get(f"/containers/{container}/top")
        column = top["Titles"].index("CMD" if "CMD" in top["Titles"] else "COMMAND")
        return [row[column] for row in top["Processes"]]

    def variables(self, container: str) -> list[str]:
        return list(self._get(f"/containers/{container}/json")["Config"]["Env"] or ())

    def _get(self, path: str) -> Any:
        import http.client

        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_TIMEOUT)
            connection.sock.connect(self.path)
            try:
                connection.request("GET", path)
                return json.load(connection.getresponse())
            except http.client.HTTPException as error:
                raise OSError from error


class Podman:
    """A client of the `podman` command, since Podman usually runs with no service."""

    def containers(self) -> list[dict[str, Any]]:
        return [
            {**each, "Ports": [port for ports in each["Ports"] or () for port in self._as_docker(ports)]}
            for each in json.loads(self._run("ps", "--format=json"))
        ]

    def commands(self, container: str) -> list[str]:
        return [line.strip() for line in self._run("top", container, "args").splitlines()[1:]]

    def variables(self, container: str) -> list[str]:
        return list(json.loads(self._run("container", "inspect", container))[0]["Config"]["Env"] or ())

    def _as_docker(self, ports: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for offset in range(ports.get("range") or 1):
            for ip in [ports["host_ip"]] if ports["host_ip"] else ["0.0.0.0", "::"]:
                numbers = {"PublicPort": ports["host_port"] + offset, "PrivatePort": ports["container_port"] + offset}
                yield {"IP": ip, "Type": ports["protocol"], **numbers}

    def _run(self, *arguments: str) -> str:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CONTAINER_")}
        command = ["podman", "--remote=false", *arguments]
        return subprocess.run(
            command, env=environment, input="", capture_output=True, text=True, timeout=_TIMEOUT, check=True
        ).stdout


Engine = Docker | Podman


def running(with_podman: bool = False) -> list[Engine]:
    given = os.environ.get("DOCKER_HOST", "")
    if given.startswith("unix://"):
        paths = [given.removeprefix("unix://")]
    else:
        paths = [path for each in SOCKETS for path in glob.glob(os.path.expanduser(os.path.expandvars(each)))]
    real = dict.fromkeys(os.path.realpath(each) for each in paths if os.path.isabs(each))
    return [*map(Docker, real), *([Podman()] if with_podman else [])]
