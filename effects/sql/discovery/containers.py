"""Finding the container behind a port or a Compose service, and whether it is PostgreSQL."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from takeback.effects.sql.discovery.container_runtimes import FAILURES, Engine
from takeback.effects.sql.discovery.sockets import POSTGRES, Socket, reached

_PROXIES = re.compile(r"pgbouncer|pgcat|pgpool|pgdog|odyssey|socat|ssh|autossh|nginx|envoy|kubectl|.*proxy.*")
_EMULATOR = re.compile(r"^(\S*/)?(rosetta|qemu-\S+) +")
"""It runs an image that was built for another processor."""
_accepted: set[tuple[str, int]] = set()
"""Listing a container's processes is slow, and a container keeps its command."""


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    is_postgres: bool
    may_be_starting: bool = False


def publishing(engines: list[Engine], port: int, host: str, exactly: bool = False) -> list[Container]:
    """The containers that a connection to `host` comes to, or `exactly` those that are bound to it."""
    for engine in engines:
        with suppress(*FAILURES):
            published = {
                Socket(each.get("IP") or "0.0.0.0", port): (container, each["PrivatePort"])
                for container in engine.containers()
                for each in _ports(container)
                if each["PublicPort"] == port
            }
            chosen = [each for each in published if each.address == host] if exactly else reached([*published], host)
            if chosen:
                return [_judged(engine, *published[each]) for each in chosen]
    return []


def of_service(engines: list[Engine], service: str, port: int, folders: list[Path]) -> tuple[str, int] | None:
    """Where this machine reaches that port of a Compose service, whose project lies in one of the folders."""
    for engine in engines:
        with suppress(*FAILURES):
            for container in engine.containers():
                labels = container.get("Labels") or {}
                folder = labels.get("com.docker.compose.project.working_dir")
                names = [labels.get("com.docker.compose.service"), *(each.lstrip("/") for each in container["Names"])]
                is_that_service = service in names and folder and Path(os.path.realpath(folder)) in folders
                if is_that_service:
                    for each in _ports(container):
                        if each["PrivatePort"] == port and each.get("IP", "") in ("", "0.0.0.0", "127.0.0.1"):
                            return "127.0.0.1", int(each["PublicPort"])
    return None


def _ports(container: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (each for each in container.get("Ports") or () if each.get("PublicPort") and each["Type"] == "tcp")


def _judged(engine: Engine, container: dict[str, Any], port: int) -> Container:
    id = container["Id"]
    name = container["Names"][0].lstrip("/")
    if (id, port) not in _accepted:
        commands = [_EMULATOR.sub("", each) for each in engine.commands(id)]
        programs = [os.path.basename(command.partition(" ")[0]) for command in commands]
        servers = [command for command, program in zip(commands, programs, strict=True) if program in POSTGRES]
        if any(map(_PROXIES.fullmatch, programs)):
            return Container(id, name, is_postgres=False)
        if not servers:  # Its entry point runs initdb first.
            return Container(id, name, is_postgres=False, may_be_starting=True)
        ports = re.findall(r" (?:-p ?|-c ?port=|--port=)(\d+)", " ".join(servers))
        ports += re.findall(r"^(?:PGPORT|POSTGRESQL_PORT_NUMBER)=(\d+)$", "\n".join(engine.variables(id)), re.MULTILINE)
        if port != int(ports[0] if ports else 5432):
            return Container(id, name, is_postgres=False)
        _accepted.add((id, port))
    return Container(id, name, is_postgres=True)
