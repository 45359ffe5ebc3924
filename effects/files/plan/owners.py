"""Limits a plan's writes to the owners and modes that this user can give, and names what they will lack."""

import os

from takeback.effects.files.permissions import SET_ID, shortfall, under_mode
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.snapshots.metadata import Metadata
from takeback.store.snapshots.trees import FILE, UNPROTECTED, Entry


def settle_owners(plan: FilePlan) -> None:
    for path, entry in list(plan.writes.items()):
        if entry is None or entry.kind == UNPROTECTED or plan.keeps_inode(path):
            continue
        now = plan.disk.entry(path)
        if entry.metadata is None:
            entry = _like_the_present_one(plan, path, entry, now)
        if (possible := plan.disk.attainable(path, entry)) == entry:
            continue
        if _can_stay_the_same_file(path, entry, now):
            plan.in_place.add(path)
        elif "/.git/" in path and not entry.mode & SET_ID and _only_owner_differs(entry, possible):
            plan.writes[path] = possible  # In a shared repository, git itself hands its files to whoever ran it last.
        else:
            plan.fall_short(path, possible, shortfall(entry, possible))


def _like_the_present_one(plan: FilePlan, path: str, entry: Entry, now: Entry | None) -> Entry:
    """Give an entry whose metadata is not known that of the file which is there."""
    present = now if now and now.kind == entry.kind else None
    plan.writes[path] = entry = entry._replace(metadata=under_mode(present and present.metadata, entry.mode))
    if entry.kind == FILE and (unsafe := entry.mode & SET_ID & ~(present.mode if present else 0)):
        entry = entry._replace(mode=entry.mode & ~unsafe)
        plan.fall_short(path, entry, "it is not setuid or setgid again, since its owner was not recorded")
    return entry


def _can_stay_the_same_file(path: str, entry: Entry, now: Entry | None) -> bool:
    """Whether the file can be overwritten.

    Whoever may write to another's file may write it back, though they could not make one like it.
    """
    if now is None or (now.kind, entry.kind, now.metadata, now.links) != (FILE, FILE, entry.metadata, 1):
        return False
    is_own = Metadata.decode(now.metadata or b"").owner == os.geteuid()
    return is_own or (now.mode == entry.mode and os.access(path, os.W_OK, effective_ids=True))


def _only_owner_differs(wanted: Entry, got: Entry) -> bool:
    was, now = Metadata.decode(wanted.metadata or b""), Metadata.decode(got.metadata or b"")
    return wanted.mode == got.mode and was._replace(owner=now.owner) == now
