"""Listening sockets, and the processes that hold them."""

from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address

POSTGRES = ("postgres", "postmaster", ".postgres-wrapped", ".postgres-wrapp")
"""The last two are Nix's, in full and as Linux shortens it."""


@dataclass(frozen=True)
class Holder:
    pid: int
    program: str
    command: str = ""


@dataclass(frozen=True)
class Socket:
    address: str
    """An IP address, or a path."""
    port: int = 0
    uid: int | None = None
    inode: int = 0
    holder: Holder | None = None


def reached(sockets: list[Socket], host: str) -> list[Socket]:
    """Among the sockets of one port, those that a connection to `host` may come to. The most specific address wins."""
    found = []
    for target in {"localhost": ("127.0.0.1", "::1"), "0.0.0.0": ("127.0.0.1",)}.get(host, (host,)):
        ip = _plain(target)
        for bound in (ip, "::") if ":" in ip else (ip, "0.0.0.0", "::"):
            if matching := [each for each in sockets if _plain(each.address) == bound]:
                found += matching
                break
    return list(dict.fromkeys(found))


def _plain(address: str) -> str:
    ip = ip_address(address)
    return str(ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip)
