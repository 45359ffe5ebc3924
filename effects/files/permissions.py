"""Gives a file its owner, group, ACLs, extended attributes and mode. Where that fails, nobody gains access."""

import errno
import os
import stat
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

from takeback.store.snapshots.metadata import (
    ACCESS_ACLS,
    CAPABILITIES,
    DEFAULT_ACL,
    HAS_ATTRIBUTES,
    OWN_GROUP,
    OWN_USER,
    PLAIN,
    SELINUX_LABEL,
    Metadata,
    Target,
    read_attributes,
    read_metadata,
)
from takeback.store.snapshots.trees import FOLDER, LINK, Entry

SET_ID = stat.S_ISUID | stat.S_ISGID
_GRANTS = (*ACCESS_ACLS, DEFAULT_ACL, CAPABILITIES)
_ACL_HEADER = 4
_ACL_ENTRY = struct.Struct("<HHI")
_ACL_MODE_SHIFTS = {0x01: 6, 0x10: 3, 0x20: 0}
"""The owner's entry, the mask and the others' entry are the three parts of the mode."""
_CAP_CHOWN, _CAP_SETFCAP = 0, 31


class Privileges:
    """What this process may give to a file."""

    def __init__(self) -> None:
        capabilities = -1 if os.geteuid() == 0 else 0
        with suppress(OSError), open("/proc/thread-self/status", "rb") as status:
            capabilities = next((int(line[7:], 16) for line in status if line.startswith(b"CapEff:")), capabilities)
        self._any_owner = bool(capabilities >> _CAP_CHOWN & 1)
        self._capabilities = bool(capabilities >> _CAP_SETFCAP & 1)
        self._groups = {os.getegid(), *os.getgroups()}

    def suffice_for(self, entry: Entry) -> bool:
        """Whether this process can give an entry all its metadata, wherever it is to go."""
        is_plain = entry.metadata == PLAIN and OWN_GROUP in self._groups and entry.kind != FOLDER
        return is_plain or entry.metadata is None or (self._any_owner and self._capabilities)

    def attainable(self, entry: Entry, folder: os.stat_result | None, present: os.stat_result | None = None) -> Entry:
        """Return the nearest to an entry that a new file in that folder can be, or else the `present` one."""
        wanted = Metadata.decode(entry.metadata or b"")
        inherits = folder and (folder.st_mode & stat.S_ISGID or sys.platform == "darwin")
        owner, group = OWN_USER, folder.st_gid if folder and inherits else os.getegid()
        if present:
            owner, group = present.st_uid, present.st_gid
        if self._any_owner or wanted.group in self._groups:
            group = wanted.group
        refused = [] if self._capabilities else [CAPABILITIES]
        return narrowed(entry, wanted.owner if self._any_owner else owner, group, refused)


def narrowed(entry: Entry, owner: int, group: int, refused: Iterable[str] = ()) -> Entry:
    """Return the entry under another owner or group, or without some attributes, with no more access than it had."""
    wanted = Metadata.decode(entry.metadata or b"")
    mode = entry.mode
    lost = set(refused)
    if owner != wanted.owner:
        mode &= ~stat.S_ISUID
        lost.add(CAPABILITIES)
    if group != wanted.group:
        # Anybody may be in either group, or both.
        common = mode >> 3 & mode & 0o7
        mode = mode & ~(stat.S_ISGID | 0o77) | common << 3 | common
        lost.update(_GRANTS)
    lost &= wanted.attributes.keys()
    if not lost.isdisjoint((*ACCESS_ACLS, DEFAULT_ACL)):
        mode &= ~0o77  # An ACL may deny what the mode grants.
        lost.update(ACCESS_ACLS)
    attributes = {name: value for name, value in wanted.attributes.items() if name not in lost}
    return entry._replace(mode=mode, metadata=Metadata(owner, group, attributes).encode())


def under_mode(metadata: bytes | None, mode: int) -> bytes | None:
    """Return the metadata as `chmod` would leave it."""
    known = Metadata.decode(metadata or b"")
    if (acl := known.attributes.get(ACCESS_ACLS[0])) is None:
        return metadata
    entries = (
        _ACL_ENTRY.pack(tag, mode >> _ACL_MODE_SHIFTS[tag] & 0o7 if tag in _ACL_MODE_SHIFTS else granted, who)
        for tag, granted, who in _ACL_ENTRY.iter_unpack(acl[_ACL_HEADER:])
    )
    changed = {**known.attributes, ACCESS_ACLS[0]: acl[:_ACL_HEADER] + b"".join(entries)}
    return known._replace(attributes=changed).encode()


def without_privileges(entry: Entry) -> Entry:
    """Return the entry without setuid, setgid and capabilities."""
    if entry.metadata:
        known = Metadata.decode(entry.metadata)
        entry = narrowed(entry, known.owner, known.group, [CAPABILITIES])
    return entry._replace(mode=entry.mode & ~SET_ID)


def shortfall(wanted: Entry, got: Entry) -> str | None:
    """Say what a file lacks of the wanted mode and metadata, if anything."""
    if wanted.mode == got.mode and wanted.metadata in (None, got.metadata):
        return None
    was, now = Metadata.decode(wanted.metadata or b""), Metadata.decode(got.metadata or b"")
    parts = []
    if wanted.metadata is not None:
        parts += [f"owner ({was.owner})"] * (was.owner != now.owner)
        parts += [f"group ({was.group})"] * (was.group != now.group)
        parts += differing_attributes(was, now)
    parts += [f"mode ({wanted.mode:04o})"] * (wanted.mode != got.mode)
    if not parts:
        return None
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    # A change of owner or group may clear bits of the mode, so whoever sets those has to know it.
    needs_mode = wanted.metadata is not None and (was.owner, was.group) != (now.owner, now.group)
    names_mode = needs_mode and wanted.mode == got.mode and wanted.kind != LINK
    mode = f", and its mode was {wanted.mode:04o}" if names_mode else ""
    return f"its {listed} could not be restored{mode}. Set {'them' if parts[1:] or mode else 'that'}, and ask again"


def differing_attributes(one: Metadata, other: Metadata) -> list[str]:
    words = {**dict.fromkeys(ACCESS_ACLS, "ACL"), DEFAULT_ACL: "default ACL", CAPABILITIES: "capabilities"}
    names = sorted(one.attributes.keys() | other.attributes.keys())
    differing = (name for name in names if one.attributes.get(name) != other.attributes.get(name))
    return [words.get(name, f"attribute {name}") for name in differing]


def merged(before: Entry, after: Entry, now: Entry) -> tuple[int, bytes | None] | None:
    """Return the mode and metadata without an action's changes and with the later ones, or None if they conflict.

    All that grants access counts as one: a mode that is safe under one owner or ACL may not be under another.
    """

    def parts(entry: Entry) -> dict[str, object]:
        known = Metadata.decode((now if None in (before.metadata, after.metadata) else entry).metadata or b"")
        grants = {name: value for name, value in known.attributes.items() if name in _GRANTS}
        others = {name: value for name, value in known.attributes.items() if name not in _GRANTS}
        return {"": (entry.mode, known.owner, known.group, grants), **others}

    was, became, result = parts(before), parts(after), parts(now)
    for name in was.keys() | became.keys():
        if was.get(name) != became.get(name):
            if result.get(name) not in (was.get(name), became.get(name)):
                return None
            result[name] = was.get(name)
    access = result.pop("")
    assert isinstance(access, tuple)
    mode, owner, group, grants = access
    attributes = {name: value for name, value in result.items() if isinstance(value, bytes)}
    metadata = None if now.metadata is None else Metadata(owner, group, attributes | grants).encode()
    return mode, under_mode(metadata, mode)


def apply_permissions(target: Target, entry: Entry) -> str | None:
    """Apply an entry's metadata and mode, and return what could not be done. A new file must be private until then."""
    return shortfall(entry, applied(target, entry))


def applied(target: Target, entry: Entry) -> Entry:
    """Apply the entry's metadata and mode, and return it with those that the file then has."""
    status = _status(target)
    metadata = read_metadata(target, status)
    if entry.metadata not in (None, metadata):
        mode = _set_metadata(target, entry, status)
        status = _status(target)
    else:
        mode = entry.mode
    if entry.kind != LINK and stat.S_IMODE(status.st_mode) != mode:
        with suppress(PermissionError):
            os.chmod(target, mode)
        status = _status(target)
    if entry.metadata not in (None, metadata):
        metadata = _metadata_after(target, status, entry)
    return entry._replace(mode=0 if entry.kind == LINK else stat.S_IMODE(status.st_mode), metadata=metadata)


def _metadata_after(target: Target, status: os.stat_result, entry: Entry) -> bytes:
    """Read the metadata back, or else assume its attributes.

    A file that was given away, or closed to its owner, no longer shows its attributes.
    """
    try:
        return read_metadata(target, status)
    except PermissionError:
        return Metadata(status.st_uid, status.st_gid, Metadata.decode(entry.metadata or b"").attributes).encode()


def _set_metadata(target: Target, entry: Entry, status: os.stat_result) -> int:
    """Set the owner, group and attributes. Returns the mode that is safe with what it could set."""
    wanted = Metadata.decode(entry.metadata or b"")
    present = read_attributes(target)
    follow = isinstance(target, int)
    if entry.kind != LINK:
        with suppress(PermissionError):
            # Between the old metadata and the new, only the owner has access. It takes write access to set attributes.
            os.chmod(target, stat.S_IRWXU if entry.kind == FOLDER else stat.S_IRUSR | stat.S_IWUSR)
            present = read_attributes(target)

    def set_attribute(name: str) -> bool:
        value = wanted.attributes.get(name)
        try:
            if not HAS_ATTRIBUTES:
                raise OSError(errno.ENOTSUP, name)
            if value is None:
                os.removexattr(target, name, follow_symlinks=follow)
            else:
                os.setxattr(target, name, value, follow_symlinks=follow)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and value is not None and not os.statvfs(target).f_bavail:
                raise
            return value is None and error.errno == errno.ENODATA
        return True

    names = {*present, *wanted.attributes}
    differing = sorted(name for name in names if present.get(name) != wanted.attributes.get(name))
    refused = [name for name in differing if name not in _GRANTS and not set_attribute(name)]
    for owner, group in ((wanted.owner, -1), (-1, wanted.group)):
        if owner != status.st_uid and group != status.st_gid:
            with suppress(OSError):
                os.chown(target, owner, group, follow_symlinks=follow)
    status = _status(target)
    # After chown, which clears capabilities. An ACL sets the mode too, so it comes only under the right group.
    safe = narrowed(entry, status.st_uid, status.st_gid)
    wanted = Metadata.decode(safe.metadata or b"")
    refused += [name for name in reversed(_GRANTS) if name in names and not set_attribute(name)]
    if any(name in ACCESS_ACLS and name not in wanted.attributes for name in refused):
        return safe.mode & ~0o77  # An inherited ACL is still there, and the group's bits would bring it into force.
    return narrowed(safe, status.st_uid, status.st_gid, refused).mode


def copy_label(source: str, target: Target) -> None:
    """Copy a file's SELinux label.

    A new file gets its folder's SELinux label, which may not be the one that a service needs to read it.
    """
    if HAS_ATTRIBUTES:
        with suppress(OSError):
            label = os.getxattr(source, SELINUX_LABEL, follow_symlinks=False)
            os.setxattr(target, SELINUX_LABEL, label, follow_symlinks=isinstance(target, int))


def _status(target: Target) -> os.stat_result:
    return os.stat(target, follow_symlinks=isinstance(target, int))
