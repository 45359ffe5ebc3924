"""Tell what a process connects to: a host's name, or a daemon that writes files for it. Nothing is looked up."""

import os
import re
from contextlib import suppress
from functools import cached_property

from takeback.store.runs.trace_record import TracedConnect
from takeback.supervision.tracer.observer import TracedProcess

_SOCKETS = {
    r"/docker(\.raw)?\.sock$": "Docker",
    r"/podman(-machine[^/]*)?\.sock$": "Podman",
    r"/containerd\.sock$": "containerd",
    r"/buildkitd\.sock$": "BuildKit",
    r"/crio\.sock$": "CRI-O",
    r"/(lxd|incus)/unix\.socket(\.user)?$": "a container daemon",
    r"/nix/daemon-socket/socket$": "Nix",
    r"/\.sbt/.*/sock$": "sbt",
    r"/turbod\.sock$": "Turborepo",
    r"/MSBuild\d+$": "MSBuild",
}
_VARIABLES = {"DOCKER_HOST": "Docker", "CONTAINER_HOST": "Podman", "BUILDKIT_HOST": "BuildKit"}
_PORTS = {2375: "Docker", 2376: "Docker", 4226: "sccache"}
_CLIENTS = {
    # These daemons listen on a port that they choose. A client is known by its program, or by what Java is to run.
    r"org\.gradle\.\w+\.Gradle(Wrapper)?Main$|gradle-(wrapper|gradle-cli).*jar$": "Gradle",
    r"bazel(isk|-real)?$": "Bazel",
    r"buck2?$": "Buck",
    r"mvnd$": "Maven",
    r"sccache$": "sccache",
}


def is_tcp(pid: int, fd: int) -> bool:
    """Whether a process's socket is a TCP one. One that cannot be asked is taken to be."""
    try:
        return b"TCP" in os.getxattr(f"/proc/{pid}/fd/{fd}", "system.sockprotoname")
    except OSError:
        return True


def daemon_at(connect: TracedConnect, process: TracedProcess) -> str | None:
    """Name the container or build daemon of this machine that listens there, if it is one."""
    if connect.family == "unix":
        name = next((name for path, name in _SOCKETS.items() if re.search(path, connect.address)), None)
        return (name or _named_by_variable(connect, process)) if os.path.exists(connect.address) else None
    if not _is_loopback(connect.address):
        return None
    return _PORTS.get(connect.port) or _named_by_variable(connect, process) or _of_client(process)


def _named_by_variable(connect: TracedConnect, process: TracedProcess) -> str | None:
    environment = process.environment()
    for variable, name in _VARIABLES.items():
        scheme, _, place = environment.get(variable, "").partition("://")
        if scheme == "unix" and os.path.realpath(place) == os.path.realpath(connect.address):
            return name
        if scheme == "tcp" and place.rstrip("/").endswith(f":{connect.port}"):
            return name
    return None


def _of_client(process: TracedProcess) -> str | None:
    words = [os.path.basename(word) for word in process.program.argv] if process.program else []
    telling = words if words[:1] == ["java"] else words[:1]
    return next((name for client, name in _CLIENTS.items() if any(re.match(client, word) for word in telling)), None)


def _is_loopback(address: str) -> bool:
    return address.removeprefix("::ffff:").startswith("127.") or address in ("::1", "0.0.0.0", "::")


class HostNames:
    """The names of addresses, from /etc/hosts and from the answers that the run's own lookups got."""

    def __init__(self) -> None:
        self.answered: dict[str, str] = {}

    def of(self, address: str) -> str:
        address = address.removeprefix("::ffff:") if "." in address else address
        if address in ("127.0.0.1", "::1") and address not in self.answered:
            return "localhost"
        return self.answered.get(address) or self._in_hosts_file.get(address, address)

    @cached_property
    def _in_hosts_file(self) -> dict[str, str]:
        with suppress(OSError), open("/etc/hosts", errors="replace") as file:
            rows = [line.partition("#")[0].split() for line in file]
            return {row[0]: row[1] for row in reversed(rows) if row[1:]}
        return {}
