"""Read and encode a file's metadata: its owner, group, ACLs and extended attributes."""

import errno
import os
import pwd
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

Target = int | str | bytes
"""An open file, or a path whose last link is not followed."""

ACCESS_ACLS = ("system.posix_acl_access", "system.nfs4_acl")
DEFAULT_ACL = "system.posix_acl_default"
CAPABILITIES = "security.capability"
SELINUX_LABEL = "security.selinux"
_KEPT_BY_OTHERS = (
    SELINUX_LABEL,
    "security.SMACK64",
    "security.apparmor",
    "security.evm",
    "security.ima",
    "trusted.SGI_ACL_",
    "trusted.overlay.",
    "user.overlay.",
    "user.fuseoverlayfs.",
    "user.com.apple.",
    "user.com.dropbox.",
)
"""The system or a sync client sets these on any new file, so they are no change of anybody's."""

PLAIN = b""
"""The user's own, with no attributes. It names no number, so it means the same to the user of another machine."""
_OWN = 0xFFFFFFFF
_IDS = struct.Struct("<II")
_LENGTHS = struct.Struct("<HI")

HAS_ATTRIBUTES = hasattr(os, "listxattr")


def _own_ids() -> tuple[int, int]:
    """Return the user's id and primary group.

    The process's group would not do, since `newgrp` makes it differ between a supervisor and its worker.
    """
    user = os.geteuid()
    with suppress(KeyError):
        return user, pwd.getpwuid(user).pw_gid
    return user, user


OWN_USER, OWN_GROUP = _own_ids()


class Metadata(NamedTuple):
    owner: int
    group: int
    attributes: Mapping[str, bytes]
    """ACLs and capabilities are among them."""

    def encode(self) -> bytes:
        ids = (_OWN if self.owner == OWN_USER else self.owner, _OWN if self.group == OWN_GROUP else self.group)
        if ids == (_OWN, _OWN) and not self.attributes:
            return PLAIN
        pairs = sorted((os.fsencode(name), value) for name, value in self.attributes.items())
        return _IDS.pack(*ids) + b"".join(_LENGTHS.pack(len(name), len(value)) + name + value for name, value in pairs)

    @classmethod
    def decode(cls, data: bytes) -> "Metadata":
        owner, group = _IDS.unpack_from(data) if data else (_OWN, _OWN)
        attributes = {}
        offset = _IDS.size
        while offset < len(data):
            name_length, value_length = _LENGTHS.unpack_from(data, offset)
            value_start = offset + _LENGTHS.size + name_length
            offset = value_start + value_length
            attributes[os.fsdecode(data[value_start - name_length : value_start])] = data[value_start:offset]
        return cls(OWN_USER if owner == _OWN else owner, OWN_GROUP if group == _OWN else group, attributes)


def read_metadata(target: Target, status: os.stat_result) -> bytes:
    """Read a file's metadata, encoded. This runs for each file that a snapshot reads."""
    if attributes := read_attributes(target):
        return Metadata(status.st_uid, status.st_gid, attributes).encode()
    return _without_attributes(status.st_uid, status.st_gid)


@lru_cache(64)
def _without_attributes(owner: int, group: int) -> bytes:
    return Metadata(owner, group, {}).encode()


def read_attributes(target: Target) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    if not HAS_ATTRIBUTES:
        return found
    try:
        names = os.listxattr(target) if type(target) is int else os.listxattr(target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
            raise
        return found
    for name in names:
        if not name.startswith(_KEPT_BY_OTHERS):
            try:
                found[name] = os.getxattr(target, name, follow_symlinks=isinstance(target, int))
            except OSError as error:
                if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                    raise
    return found
