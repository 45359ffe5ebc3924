"""The container that publishes a port, as told by Docker's or Podman's engine on this machine.

Only the engine's Unix socket is asked, never its command, which would follow a context to another machine.
"""

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from takeback.contract.text import clean
from takeback.effects.sql.discovery.sockets import POSTGRES, Socket, reached

ENGINE_SOCKETS = (
    "/var/run/docker.sock",
    "$XDG_RUNTIME_DIR/docker.sock",
    "$XDG_RUNTIME_DIR/podman/podman.sock",
    "/run/podman/podman.sock",
    "~/.docker/run/docker.sock",
    "~/.docker/desktop/docker.sock",
    "~/.orbstack/run/docker.sock",
    "~/.colima/default/docker.sock",
    "~/.config/colima/default/docker.sock",
    "~/.rd/docker.sock",
    "$TMPDIR/podman/podman-machine-default-api.sock",
)
_PATIENCE = 2.0
_PROXIES = re.compile(r"pgbouncer|pgcat|pgpool|pgdog|odyssey|socat|ssh|autossh|nginx|envoy|kubectl|.*proxy.*")
_checked: set[tuple[str, int]] = set()
"""Listing a container's processes is slow, and a container keeps its command."""


@dataclass(frozen=True)
class Container:
    id: str
    why: str | None = None
    """Why it is not taken for PostgreSQL."""


def publishing(host: str, port: int) -> Container | None:
    for engine in _engines():
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            for container in _get(engine, "/containers/json"):
                published = {
                    Socket(each.get("IP") or "0.0.0.0", each["PrivatePort"])
                    for each in container.get("Ports") or ()
                    if each.get("PublicPort") == port and each.get("Type") == "tcp"
                }
                if inner := {each.port for each in reached(list(published), host)}:
                    name = clean((container.get("Names") or [container["Id"]])[0].lstrip("/"))
                    if all(_is_postgres(engine, container["Id"], each) for each in inner):
                        return Container(container["Id"])
                    why = f"Port {port} leads to the container {name}, where PostgreSQL is not seen to listen."
                    return Container(container["Id"], why)
    return None


def _is_postgres(engine: str, container: str, port: int) -> bool:
    if (container, port) in _checked:
        return True
    top = _get(engine, f"/containers/{container}/top")
    column = next(at for at, title in enumerate([*top["Titles"], "CMD"]) if title in ("CMD", "COMMAND"))
    commands = [row[column] for row in top["Processes"]]
    programs = [os.path.basename(command.partition(" ")[0]) for command in commands]
    servers = [command for command, program in zip(commands, programs, strict=True) if program in POSTGRES]
    if not servers or any(map(_PROXIES.fullmatch, programs)):
        return False
    variables = _get(engine, f"/containers/{container}/json")["Config"]["Env"] or ()
    ports = re.findall(r" (?:-p ?|-c ?port=|--port=)(\d+)", " ".join(servers))
    ports += re.findall(r"^(?:PGPORT|POSTGRESQL_PORT_NUMBER)=(\d+)$", "\n".join(variables), re.MULTILINE)
    if port != int([*ports, 5432][0]):
        return False
    _checked.add((container, port))
    return True


def _engines() -> Iterator[str]:
    given = os.environ.get("DOCKER_HOST", "")
    usual = (os.path.expanduser(os.path.expandvars(each)) for each in ENGINE_SOCKETS)
    paths = [given.removeprefix("unix://")] if given.startswith("unix://") else usual
    yield from dict.fromkeys(os.path.realpath(each) for each in paths if os.path.isabs(each) and os.path.exists(each))


def _get(engine: str, path: str) -> Any:
    import http.client

    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(_PATIENCE)
        connection.sock.connect(engine)
        try:
            connection.request("GET", path)
            return json.load(connection.getresponse())
        except http.client.HTTPException as error:
            raise OSError from error
