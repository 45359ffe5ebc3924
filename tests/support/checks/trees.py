"""An independent judge of "the same tree": paths, kinds, bytes, permission bits and link targets."""

import hashlib
import os
import stat
import time

from takeback.store.system.inodes import file_clock_ns


def tree(root, skip=()):
    """`skip` has folders, relative to the root, that are left out."""
    root, found = os.fspath(root), {}
    pending = [""]
    while pending:
        name = pending.pop()
        path = os.path.join(root, name) if name else root
        status = os.lstat(path)
        detail = None
        if stat.S_ISDIR(status.st_mode):
            pending += [child for each in os.listdir(path) if (child := os.path.join(name, each)) not in skip]
        elif stat.S_ISLNK(status.st_mode):
            detail = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                detail = hashlib.file_digest(file, "sha256").hexdigest()
        found[name] = (stat.filemode(status.st_mode), detail)
    return found


def write(root, files):
    for name, contents in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())


def whole_tree(root, skip=()):
    """As `tree`, with each path's owner, group, extended attributes, and its hard links within the root."""
    found = tree(root, skip)
    statuses = {name: os.lstat(os.path.join(root, name) if name else root) for name in found}
    names = {}
    for name, status in sorted(statuses.items()):
        names.setdefault((status.st_dev, status.st_ino), []).append(name)
    for name, status in statuses.items():
        links = tuple(names[status.st_dev, status.st_ino])
        found[name] += (status.st_uid, status.st_gid, attributes(os.path.join(root, name) if name else root), links)
    return found


def attributes(path):
    names = os.listxattr(path, follow_symlinks=False)
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in names if name != "security.selinux"}


def next_tick():
    """A time that is later than that of every file so far."""
    now = time.time_ns()
    while (tick := file_clock_ns()) <= now:
        time.sleep(0.001)
    return tick
