"""Identify this machine to the others that share a store."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3

from takeback.contract.text import clean
from takeback.store.home import Home


def own_name() -> str:
    return clean(socket.gethostname(), 100)


def fingerprint() -> str:
    """Return an id of this machine that a reboot keeps.

    Machines from one image may share their id, and others their name, so it takes both.
    """
    machine_id = b""
    with suppress(OSError):
        machine_id = Path("/etc/machine-id").read_bytes()
    return blake3(own_name().encode() + b"\0" + machine_id).hexdigest(8)


def place_of(home: Home, epoch: int = 0) -> dict[str, Any]:
    """Describe this machine for a run's workflow: its id, name, task queue and epoch."""
    return {"id": home.id, "name": own_name(), "queue": home.task_queue, "epoch": epoch}


def describe(home: Home, workspace: str) -> dict[str, Any]:
    return {"name": own_name(), "home": home.id, "disk": _disk_of(workspace)}


def is_host_of(holder: dict[str, Any], home: Home, workspace: str) -> bool:
    """Whether the workspace's path means here what it meant there. Machines from one image share names and inodes."""
    return bool(holder["home"] == home.id or holder["disk"] == _disk_of(workspace))


def _disk_of(workspace: str) -> str:
    boot = own_name()
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    nearest = next(folder for folder in (Path(workspace), *Path(workspace).parents) if folder.exists())
    return f"{boot}:{nearest.stat().st_dev}"
