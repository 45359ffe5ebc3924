"""Telling, without connecting, whether what listens at an address is PostgreSQL itself, on this machine."""

import os
import re
import sys
from dataclasses import dataclass

from takeback.contract.text import clean
from takeback.effects.sql.discovery.sockets import POSTGRES, Socket, reached

if sys.platform == "linux":
    from takeback.effects.sql.discovery import sockets_linux as system
else:
    from takeback.effects.sql.discovery import sockets_macos as system

_OF_PODMAN = re.compile(r"rootlessport|exe|conmon|pasta.*|slirp4netns")
_OF_DOCKER = re.compile(r"docker-proxy|dockerd|rootlesskit|gvproxy|limactl|vpnkit.*|com\.docker\..*|OrbStack.*")
_OF_LIMA = re.compile(r"/[._]?lima/.*/ssh\.sock")
"""Colima and Rancher Desktop forward their virtual machine's ports with ssh."""


@dataclass(frozen=True)
class PortListener:
    server: str | None = None
    """If it is PostgreSQL: the same for each of that server's addresses."""
    why: str | None = None
    absent: bool = False


_accepted: dict[Socket, PortListener] = {}
"""Whatever takes over a port has a new socket, with another inode."""


def listener_at(host: str, port: int) -> PortListener:
    """Find out what listens at an address. `host` is localhost, a loopback address, or the folder of a Unix socket."""
    path = os.path.join(host, f".s.PGSQL.{port}") if host.startswith("/") else None
    place = clean(path or f"port {port}")
    try:
        sockets = system.on_path(os.path.realpath(path)) if path else reached(system.on_port(port), host)
        found = [_accepted.get(each) or _behind(each, place) for each in sockets]
    except OSError as error:
        return PortListener(why=f"This machine does not tell what listens on {place}: {error.strerror}.")
    _accepted.update({each: it for each, it in zip(sockets, found, strict=True) if each.inode and it.server})
    if not sockets and not path:  # Docker may publish a port by the firewall's rules alone.
        found = _containers(place, port, host)
    if not found:
        return PortListener(why=f"No server is seen on {place}.", absent=True)
    if refused := next((each for each in found if each.why), None):
        return refused
    if len(set(found)) > 1:
        return PortListener(why=f"Two servers listen on {place}. Name one of them by 127.0.0.1 or [::1].")
    return found[0]


def _behind(socket: Socket, place: str) -> PortListener:
    holder = system.holder_of(socket)
    if holder and holder.program in POSTGRES:
        return PortListener(f"process {holder.pid}")
    # Root's processes are hidden from an ordinary user, and Podman's pasta hides itself.
    of_podman = bool(_OF_PODMAN.fullmatch(holder.program)) if holder else socket.uid == os.geteuid()
    of_docker = _OF_DOCKER.fullmatch(holder.program) or _OF_LIMA.search(holder.command) if holder else socket.uid == 0
    if socket.port and (of_podman or of_docker):
        if pid := system.behind_docker_proxy(socket):
            return PortListener(f"process {pid}")
        # A hidden holder may be a tunnel that has the same port on another address.
        host = "localhost" if holder and socket.address in ("::", "0.0.0.0") else socket.address
        if found := _containers(place, socket.port, host, of_podman, exactly=not holder):
            return next((each for each in found if each.why), found[0])
    if holder is None:
        return PortListener(why=f"What listens on {place} is not known to be PostgreSQL: it may be a tunnel.")
    program = clean(holder.program)
    if of_podman or of_docker:
        return PortListener(why=f"What listens on {place} is {program}, and no container is known to be behind it.")
    return PortListener(why=f"What listens on {place} is {program}, not PostgreSQL: it may lead to another machine.")


def _containers(
    place: str, port: int, host: str, with_podman: bool = False, exactly: bool = False
) -> list[PortListener]:
    from takeback.effects.sql.discovery import container_runtimes, containers

    why = "Behind {} is the container {}, where PostgreSQL is not seen to listen."
    return [
        PortListener(f"container {each.id}")
        if each.is_postgres
        else PortListener(why=why.format(place, clean(each.name)), absent=each.may_be_starting)
        for each in containers.publishing(container_runtimes.running(with_podman), port, host, exactly)
    ]
