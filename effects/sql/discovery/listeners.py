"""Whether what listens at an address is PostgreSQL itself, on this machine. It is told without connecting."""

import os
import re
import sys
from dataclasses import dataclass

from takeback.contract.text import clean
from takeback.effects.sql.discovery import containers
from takeback.effects.sql.discovery.sockets import POSTGRES, Holder, Socket, reached

_PUBLISHES_PORTS = re.compile(
    r"docker-proxy|dockerd|rootlesskit|rootlessport|exe|conmon|pasta.*|slirp4netns|gvproxy|limactl|vpnkit.*"
    r"|com\.docker\..*|OrbStack.*"
)
_LIMA = re.compile(r"/_?\.?lima/[^ ]*ssh\.sock")
"""Colima and Rancher Desktop forward their virtual machine's ports with ssh."""


@dataclass(frozen=True)
class Listener:
    server: str | None = None
    """If it is PostgreSQL: the same for each of that server's addresses."""
    why: str | None = None
    absent: bool = False


def listener_at(host: str, port: int) -> Listener:
    """`host` is localhost, a loopback address, or the folder of a Unix socket."""
    if sys.platform == "linux":
        from takeback.effects.sql.discovery import with_proc as system
    else:
        from takeback.effects.sql.discovery import with_psutil as system
    try:
        if host.startswith("/"):
            place = os.path.join(host, f".s.PGSQL.{port}")
            sockets = system.on_path(os.path.realpath(place))
        else:
            place, sockets = f"port {port}", reached(system.on_port(port), host)
        holders = [(each, system.holder_of(each)) for each in sockets]
    except OSError as error:
        return Listener(why=f"This machine does not tell what listens there: {error.strerror}.")
    place = clean(place)
    others = [(each, holder) for each, holder in holders if not (holder and holder.program in POSTGRES)]
    servers = {f"process {holder.pid}" for _, holder in holders if holder and holder.program in POSTGRES}
    for each, holder in others:
        if host.startswith("/") or not _may_publish(each, holder):
            return Listener(why=_not_postgres(place, holder))
    if others or not (holders or host.startswith("/")):
        found = containers.publishing(host, port)
        if found and found.why:
            return Listener(why=found.why)
        if found:
            servers.add(f"container {found.id}")
        elif others:
            return Listener(why=_not_postgres(place, others[0][1]))
    if len(servers) > 1:
        return Listener(why=f"Two servers listen on {place}. Name one of them by 127.0.0.1 or [::1].")
    return Listener(servers.pop()) if servers else Listener(why=f"No server is seen on {place}.", absent=True)


def _may_publish(socket: Socket, holder: Holder | None) -> bool:
    if holder is None:
        return socket.uid == 0
    return bool(_PUBLISHES_PORTS.fullmatch(holder.program) or _LIMA.search(holder.command))


def _not_postgres(place: str, holder: Holder | None) -> str:
    if holder is None:
        return f"What listens on {place} is another user's, and is not known to be PostgreSQL: it may be a tunnel."
    return f"What listens on {place} is {clean(holder.program)}, not PostgreSQL: it may lead to another machine."
