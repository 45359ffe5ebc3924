"""Decides what part of one path's change is the run's, where other processes may have changed the path too.

The run's change goes from what it found to what it left. So an earlier edit of a person's is what a revert returns to,
and a later one is merged or stuck as any later edit is. One between two of the run's is merged here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from takeback.effects.authorship.spans import Span
from takeback.effects.authorship.versions import NOT_STORED, PathVersions
from takeback.effects.files.merge import LARGEST_TEXT, merge_text
from takeback.effects.files.permissions import merged
from takeback.store.blobs.store import Blobs
from takeback.store.runs.file_versions import FileVersion
from takeback.store.snapshots.chunks import file_entry, split, stored_bytes
from takeback.store.snapshots.trees import FILE, FOLDER, Change, Entry

Merge = Callable[[Blobs, Entry, Entry, Entry], bytes | None]
"""Takes the change from the first entry to the second out of the third. None means a conflict."""


@dataclass(frozen=True, slots=True)
class PathVerdict:
    own: Change | None
    is_shared: bool = False
    """Another process has changed the path."""
    is_mixed: bool = False
    """The two changes cannot be told apart, so `own` holds some of the other's."""
    overwritten: Change | None = None
    """The run's last change to a mixed path, if it replaced the other's version and that is known."""
    taken_back: Change | None = None
    """A change of the run's, after which the other has made the path as it was."""


def merge_lines(blobs: Blobs, before: Entry, after: Entry, now: Entry) -> bytes | None:
    if max(before.size, after.size, now.size) > LARGEST_TEXT:
        return None
    return merge_text(*(stored_bytes(blobs, side) for side in (after, now, before)))


def judge(spans: list[Span], versions: PathVersions, merge: Merge = merge_lines) -> PathVerdict:
    """Judge a path. Its change is none of the run's any more if another process has taken it back."""
    first, last = versions.sides
    own: Change | None = None
    original: Change | None = None
    """The run's first change, once it has met a conflict."""
    is_shared = False
    for span in _joined(spans):
        if _is_idle(span, versions.now):
            continue
        found, left = versions.found(span), versions.left(span)
        if span.is_mixed or found is NOT_STORED:
            earlier = original or own
            before = earlier.before if earlier else first if found is NOT_STORED and first else found
            return _mixed(before, last)
        if found == left:
            continue
        is_shared |= found != (own.after if own else first)
        if own and (joined := _taken_back(versions.blobs, own, found, merge)):
            found = joined.before
        elif own:
            original = original or own
        own = Change(found, left)
    if own is None:
        return PathVerdict(None, first != last)
    if original and (original.before or last):
        is_known = own.after is not NOT_STORED
        return PathVerdict(Change(original.before, last), True, True, own if is_known else None)
    if own.after is NOT_STORED:
        return _mixed(own.before, last)
    is_shared |= own.after != last
    if own.before == own.after:
        return PathVerdict(None, is_shared)
    return PathVerdict(None, True, taken_back=own) if own.before == last else PathVerdict(own, is_shared)


def _mixed(before: Entry | None, after: Entry | None) -> PathVerdict:
    return PathVerdict(None, True) if before == after else PathVerdict(Change(before, after), True, True)


def _joined(spans: list[Span]) -> list[Span]:
    """Join the spans between which nobody else has changed the path."""
    joined = spans[:1]
    for span in spans[1:]:
        last = joined[-1]
        if last.left and span.found and span.order > last.end_order and not last.left.is_same_as(span.found):
            joined.append(span)
        else:
            later = span if span.end_order >= last.end_order else last
            joined[-1] = replace(later, order=last.order, found=last.found, is_mixed=last.is_mixed or span.is_mixed)
    return joined


def _is_idle(span: Span, now: FileVersion) -> bool:
    """Whether the run only opened the file, or made it and removed it again."""
    if span.found is None or (span.left is None and span.found.stamp is None):  # The snapshot may have caught it.
        return False
    return span.found.stamp == (span.left or now).stamp


def _taken_back(blobs: Blobs, own: Change, now: Entry | None, merge: Merge) -> Change | None:
    """Return a change to another's version of the path, from what that would be without the run's earlier change."""
    before, after = own
    if now in (before, after):
        return Change(before, now)
    if not (before and after and now and before.kind == after.kind == now.kind in (FILE, FOLDER)):
        return None
    if (permissions := merged(before, after, now)) is None:
        return None
    if now.ref in (after.ref, before.ref) or before.ref == after.ref:
        contents = before if now.ref == after.ref else now
    elif (data := merge(blobs, before, after, now)) is not None:
        contents = file_entry(split(data), now.mode, blobs.put_unpinned)
    else:
        return None
    return Change(now._replace(size=contents.size, ref=contents.ref, mode=permissions[0], metadata=permissions[1]), now)
