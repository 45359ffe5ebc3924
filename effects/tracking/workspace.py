"""A run's files: which changes are the run's, and which are the person's or another run's.

The log's head holds a snapshot exactly while changes count as the run's. For a command that is while
it runs, and for an agent during its calls. For an attached run it is always, except during a takeover, and apart from
paths that it has lent. A conversation's run is attached too, but counts only what `open_calls` says is its agent's.
"""

import fcntl
import os
import shlex
import stat
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.policy.settings import POLICY_FILE
from takeback.contract.text import LABEL_LIMIT, clean, printable, some
from takeback.effects.files import describe, ignored_files, ignored_moves
from takeback.effects.files.ambiguous_changes import is_all_in_doubt, with_doubts
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import layout, ownership
from takeback.effects.files.git.nested_worktrees import Circumstances
from takeback.effects.tracking import authors, conversation, database_files, revert_notes, warnings, watcher_gaps
from takeback.effects.tracking.neighbour_runs import has_another_run
from takeback.effects.tracking.open_calls import Hooked
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.store.blobs.store import Blobs
from takeback.store.path_locks import is_within
from takeback.store.runs.log import Head, Transaction, now
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import Capture, Progress, capture, no_progress
from takeback.store.snapshots.scope import Scope
from takeback.store.snapshots.trees import UNPROTECTED, Snapshot, kind_of
from takeback.store.system import mounts
from takeback.store.system.inodes import file_clock_ns

if TYPE_CHECKING:
    from takeback.effects.tracking.databases import Databases
    from takeback.store.snapshots.watcher import Watcher

_INODE_GENERATION = 0x80087601


class Workspace:
    def __init__(self, run: StoredRun, progress: Progress = no_progress) -> None:
        self.run, self.path, self.progress = run, run.spec.workspace, progress
        self.scope = self._scope_for(run.recorder.head() if run.spec.git_parts else Head())
        self.watcher: Watcher | None = None
        self._looked_at_ns = self._left_at_ns = 0

    @cached_property
    def databases(self) -> "Databases":
        from takeback.effects.tracking.databases import Databases

        return Databases(self.run)

    def roots(self, head: Head) -> list[str]:
        """What this run alone may write in."""
        return [self.path, *(path for path in head.tracked if path not in self.run.spec.repositories)]

    def covered(self, head: Head) -> list[str]:
        """What its snapshots hold. Runs in other worktrees share the repositories, so no lock takes those."""
        roots = self.roots(head)
        return [*roots, *(it for it in self.run.spec.repositories if not any(is_within(it, root) for root in roots))]

    def _scope_for(self, head: Head) -> Scope:
        """Tracking a repository adds its objects, however many they are."""
        spec, roots = self.run.spec, self.roots(head)
        stores = {f"{path}/{name}" for path in head.tracked for name in ("objects", "lfs")}
        parts = (it for it in spec.git_parts if it not in stores and not any(is_within(it, root) for root in roots[1:]))
        known = mounts.known_to(self.run.folder, self.path)
        return Scope(self.path, spec.settings, str(self.run.home.path), tuple(parts), known)

    def is_conversation(self, head: Head) -> bool:
        return head.hooked is not None and self.run.attached

    def survey(self, log: Transaction) -> None:
        """The first snapshot, which refuses what is too large and names what it cannot protect."""
        for root in self.roots(log.head):
            self.refuse_too_wide(root)
        with Blobs(self.run.home) as blobs:
            found = capture(blobs, self.scope, self.roots(log.head), True, self.progress)
            self._add_repositories(blobs, log.head, found)
            revert_notes.note_first(self.run, found.snapshot.save())
        log.head.workspace_identity = identity_of(self.path)
        self._name_gaps(log, found)

    def _add_repositories(self, blobs: Blobs, head: Head, found: Capture) -> None:
        """Those outside the workspace that git commands in it work on. They count towards no limit of its size."""
        spec = self.run.spec
        own = layout.git_dirs_of(self.path, found.git_pointers, spec.environment.get("GIT_DIR"))
        if not (outer := layout.outer_repositories(own, self.path)):
            return
        self.run.respecify(replace(spec, repositories=outer, git_parts=layout.parts_left_out(outer, own, self.path)))
        self.scope = self._scope_for(head)
        more = capture(blobs, self.scope, self.covered(head)[len(self.roots(head)) :], progress=self.progress)
        found.snapshot.roots |= more.snapshot.roots
        found.unprotected |= more.unprotected
        found.snapshot.save()
        blobs.commit()

    def start_counting(self, log: Transaction) -> None:
        """From now on, changes are the run's."""
        with Blobs(self.run.home) as blobs:
            snapshot = self._look_after_gap(log, blobs)
            log.head.snapshot, log.head.counted_since = snapshot.save(), file_clock_ns()
            ignored_files.note(self.run.folder, log.head.counted_since, snapshot, self.scope)
        database_files.start_counting(log)
        if log.head.databases:
            self.databases.start_counting(log)

    def begin_action(self, log: Transaction, label: str, tool: str | None = None) -> None:
        if log.head.snapshot is None:
            self.start_counting(log)
        if self.run.spec.job:
            log.head.label = label
        log.begin_action(label, names.FILES_KIND, tool)
        authors.attribute(log)

    def cut(
        self,
        log: Transaction,
        outcome: str = "ok",
        keep_counting: bool = True,
        last_seen_ns: int = 0,
        beside: RevertWrites | None = None,
    ) -> None:
        """End the open action with the changes so far. An attached run has one only if there are some."""
        head = log.head
        if head.snapshot is None:
            return
        if self.run.attached:
            self.check_in_place(head)
        with Blobs(self.run.home) as blobs:
            found = self._capture(blobs, head)
            changeset = self._own_changes(blobs, head, head.snapshot, found, log, beside)
            if last_seen_ns and time.time_ns() > last_seen_ns:
                changeset = with_doubts(changeset, last_seen_ns)
            call, cause = head.action, head.label if head.action else None
            self._journal(log, changeset, found, outcome)
            since = file_clock_ns() if keep_counting else None
            if since:
                ignored_files.note(self.run.folder, since, found.snapshot, self.scope)
        self.cut_databases(log, cause, call)
        head.snapshot = changeset.after_ref if keep_counting else None
        head.counted_since = since
        database_files.start_counting(log)

    def cut_databases(self, log: Transaction, cause: str | None, call: str | None) -> None:
        head = log.head
        if head.databases and not self.counts_databases(head):
            self.databases.start_counting(log)
        elif head.databases and conversation.doubts_databases(self, head):
            self.databases.cut(log, head.label, doubtful=True)
        elif head.databases:
            self.databases.cut(log, cause, call)

    def cut_found(self, log: Transaction) -> None:
        if log.head.databases and log.head.snapshot and self.counts_databases(log.head):
            self.databases.cut_found(log)

    def counts_databases(self, head: Head) -> bool:
        return not head.lent and (not self.is_conversation(head) or Hooked.of(head).may_reach_databases)

    def snapshot_now(self, head: Head) -> str:
        with Blobs(self.run.home) as blobs:
            ref = self._capture(blobs, head).snapshot.save()
            blobs.commit()
        return ref

    def catch_missed(self, log: Transaction) -> None:
        """Scan in full, and record what the watcher has not seen."""
        if not (self.watcher and self.watcher.is_watching):
            return
        with Blobs(self.run.home) as blobs:
            watched_at, watched = time.time_ns(), self._look_after_gap(log, blobs)
            found = capture(blobs, self.scope, self.covered(log.head), progress=self.progress)
            self.journal_missed(log, Changeset.between(blobs, watched.save(), found.snapshot), found, watched_at)
            log.head.baseline = found.snapshot.save()

    def _look_after_gap(self, log: Transaction, blobs: Blobs) -> Snapshot:
        """What has changed since the run left the files is the person's, unless it is older than that."""
        baseline, found = log.head.baseline, self._capture(blobs, log.head)
        if self._left_at_ns and baseline and self.watcher and self.watcher.is_watching:
            self.journal_missed(log, Changeset.between(blobs, baseline, found.snapshot), found, self._left_at_ns)
        return found.snapshot

    def journal_missed(self, log: Transaction, changeset: Changeset, found: Capture, moment_ns: int) -> None:
        known = self._circumstances(log.head, moment_ns)
        if (
            early := ownership.own_changes(watcher_gaps.made_before(changeset, moment_ns), self.path, known)[0]
        ).changes:
            log.head.label = watcher_gaps.LABEL
            self._journal(log, early, found, "ok")

    def summary_since(self, earlier: str | None, head: Head) -> str:
        """Of what differs between a snapshot and the one from which changes are now counted."""
        if earlier is None or head.snapshot is None:
            return ""
        with suppress(TakebackError), Blobs(self.run.home) as blobs:
            changeset = Changeset.between(blobs, earlier, Snapshot.load(blobs, head.snapshot))
            return describe.summary(changeset, self.path, describe.NAMED_TO_AN_AGENT)
        return ""

    def _journal(self, log: Transaction, changeset: Changeset, found: Capture, outcome: str) -> None:
        head = log.head
        division = database_files.divide(self, head, changeset) if head.claimed else database_files.Division(changeset)
        changeset = division.files
        effect = self.effect_of(changeset) if changeset.changes else None
        changeset.blobs.commit()
        if effect and head.action is None:
            log.begin_action(head.label or describe.EDITS_LABEL, names.FILES_KIND)
        if head.action:
            log.end_action(outcome, effect)
            authors.attribute(log, changeset)
        division.journal(self.run, log)
        if f"{self.path}/{POLICY_FILE}" in changeset.changes:
            log.add("noticed", text=f"This run changed {POLICY_FILE}. Read it before the next run does.")
        if doubtful := changeset.doubtful & changeset.changes.keys():
            late = some(sorted(describe.relative(path, self.path) for path in doubtful))
            log.add("noticed", text=clean(f"These changes may be yours: {late}."))
        if self.is_conversation(head):
            conversation.notice_lost_hooks(self, log, changeset)
        known = {path for path, (before, _) in changeset.changes.items() if kind_of(before) == UNPROTECTED}
        newly = {
            path: why for path, why in found.unprotected.items() if path in changeset.changes and path not in known
        }
        for text in warnings.about_unprotected(newly, self.path):
            log.add("noticed", text=clean(text))
        if self.run.spec.job:
            head.baseline, self._left_at_ns = changeset.after_ref, self._looked_at_ns
        else:
            head.baseline = changeset.after_ref
        head.workspace_identity = identity_of(self.path)

    def checkpoint(self, log: Transaction, label: str | None, **signature: str | None) -> None:
        """Split the run here."""
        splits_a_command = log.head.action is not None
        if self.run.attached:
            self.catch_up(log)
        else:
            self.cut(log)
        if log.head.databases and self.run.attached and not self.is_conversation(log.head):
            self.databases.refuse_if_unread(log.head)
        label = clean(label, LABEL_LIMIT) if label else None
        log.head.checkpoints += 1
        if log.head.snapshot is None:
            revert_notes.note_checkpoint(self, log.head)
        log.add("checkpointed", label=label, origin="request", at=now(), **signature)
        if splits_a_command:
            self.begin_action(log, f"{log.head.label or self.run.spec.label} (after {label or 'a checkpoint'})")

    def catch_up(self, log: Transaction) -> None:
        """Record an attached run's edits so far."""
        if log.head.gate == "open" or (log.head.gate == "held" and conversation.counts_in_takeover(self, log.head)):
            with self.run.lock("reading").held(self.roots(log.head)):
                if self.is_conversation(log.head):
                    self.cut(log, "unknown")
                elif log.head.snapshot is None:
                    self.start_counting(log)
                else:
                    self.cut(log)
                log.head.lent = []  # With the lock in hand, nobody is still writing.

    def obstacle(self) -> TakebackError | None:
        """What stands in the way of writing here."""
        try:
            head = self.run.recorder.head()
            self.run.lock("reading").check(self.roots(head))
            if self.is_conversation(head):
                conversation.check_at_rest(head)
            if head.action is None:  # A command that is at work may replace its own workspace.
                self.check_in_place(head)
        except (OSError, TakebackError) as error:
            return explain(error)
        return None

    def track(self, log: Transaction, paths: list[str]) -> None:
        """Protect more paths, as they are now."""
        head = log.head
        new: list[str] = []
        for path in sorted(paths):
            self.refuse_too_wide(path)
            known = [*self.roots(head), *head.tracked, *new]
            if path not in self.run.spec.repositories:
                known += [it for it in self.covered(head) if is_within(path, it)]
            else:
                known = [it for it in known if it == path or not is_within(it, path)]
            if inner := next((root for root in known if root != path and is_within(root, path)), None):
                reason = f"{path} holds {inner}, which is already protected. Track what lies beside it instead."
                raise TakebackError("overlapping_paths", printable(reason))
            if not any(is_within(path, root) for root in known):
                new.append(path)
        self.run.lock("reading").check([path for path in new if path not in self.run.spec.repositories])
        if new:
            mounts.accept(self.run.folder, mounts.with_those_of(new, self._scope_for(head).mounts))
        scope = self._scope_for(replace(head, tracked=[*head.tracked, *new]))
        with Blobs(self.run.home) as blobs:
            found = capture(blobs, scope, new, True, self.progress)
            if head.snapshot:
                earlier = Snapshot.load(blobs, head.snapshot)
                head.snapshot = Snapshot(blobs, {**found.snapshot.roots, **earlier.roots}).save()
                blobs.commit()
        head.tracked, self.scope = [*head.tracked, *new], scope
        head.followed = [path for path in head.followed or () if path not in paths] or None
        if new and self.is_conversation(head):
            conversation.forget_snapshots(head)
        self._name_gaps(log, found)

    def changes_so_far(self, blobs: Blobs) -> Changeset | None:
        """What has changed in files since the last cut, without making one."""
        division = self.division_so_far(blobs)
        return division.files if division else None

    def division_so_far(self, blobs: Blobs) -> database_files.Division | None:
        head = self.run.recorder.head()
        if head.snapshot is None:
            return None
        return database_files.divide(
            self, head, self._own_changes(blobs, head, head.snapshot, self._capture(blobs, head))
        )

    def claim(self, log: Transaction, path: str) -> None:
        """From now on, changes within a database file are recorded as SQL. Those so far are recorded first."""
        head = log.head
        if not any(is_within(path, root) for root in self.roots(head)):
            return
        if head.snapshot:
            with Blobs(self.run.home) as blobs:
                changeset = self._own_changes(blobs, head, head.snapshot, self._capture(blobs, head))
                must_cut = database_files.is_unaccounted(self, head, changeset, path)
            if must_cut:
                splits_a_command = head.action is not None
                self.cut(log)
                if splits_a_command:
                    self.begin_action(log, head.label or self.run.spec.label)
        if path not in (head.claimed or ()):
            head.claimed = [*(head.claimed or ()), path]
        if head.claimed_since is None:
            database_files.start_counting(log)

    def track_database(self, log: Transaction, url: str) -> None:
        from takeback.effects.tracking.databases import engine_of

        if os.path.isabs(name := engine_of(url).name_of(url)):
            self.claim(log, name)
        self.cut_found(log)  # It may be one of those, whose changes so far stay nobody's.
        self.databases.track(log, url)

    def effect_of(self, changeset: Changeset) -> dict[str, Any]:
        effect = {"ref": changeset.save(), "summary": describe.summary(changeset, self.path)}
        return {**effect, "doubtful": True} if self.run.attached and is_all_in_doubt(changeset) else effect

    def check_in_place(self, head: Head) -> None:
        identity = identity_of(self.path)
        if identity != head.workspace_identity:
            what = "was moved or deleted" if identity is None else "is not the folder that this run worked in"
            cure = "or have" if identity is None else "or move this one away and have"
            reason = (
                f"The workspace {self.path} {what}. Nothing was touched. Put it back, {cure} "
                f"`takeback workspace --run {shlex.quote(self.run.spec.run_id)}` rebuild it, then try again."
            )
            raise TakebackError("workspace_missing", printable(reason))

    def note_identity(self, log: Transaction) -> None:
        log.head.workspace_identity = identity_of(self.path)

    def move_in(self) -> None:
        """Take a rebuilt folder for this run's. How it differs from the lost one is no change of the run's."""
        with self.run.recorder.transaction() as log:
            head = log.head
            self.note_identity(log)
            self.scope = replace(self.scope, mounts=mounts.accept(self.run.folder, mounts.at_start(self.path)))
            if self.is_conversation(head):
                conversation.forget_snapshots(head)
            if head.snapshot:
                with Blobs(self.run.home) as blobs:
                    rebuilt = capture(blobs, self.scope, [self.path]).snapshot
                    head.snapshot = Snapshot(blobs, Snapshot.load(blobs, head.snapshot).roots | rebuilt.roots).save()
                    blobs.commit()

    def _own_changes(
        self,
        blobs: Blobs,
        head: Head,
        snapshot: str,
        found: Capture,
        log: Transaction | None = None,
        beside: RevertWrites | None = None,
    ) -> Changeset:
        changeset = Changeset.between(blobs, snapshot, found.snapshot)
        run_began = (self.run.folder / "spec.json").stat().st_mtime_ns
        since = head.counted_since or run_began
        ignored = ignored_files.noted(self.run.folder, since) if changeset.changes else {}
        changeset = ignored_moves.completed(changeset, found, self.scope, since, run_began, ignored)
        if beside:
            changeset = beside.removed_from(changeset)
        elif head.lent:
            changeset = changeset.only(p for p in changeset.changes if not any(is_within(p, r) for r in head.lent))
        if self.is_conversation(head):
            state = Hooked.of(head).beside_revert() if beside else Hooked.of(head)
            changeset = state.own_changes(changeset, self.run, in_doubt=bool(beside) or head.gate == "held")
        lost = [part for part in self.scope.git_parts if part.endswith("/objects") and not os.path.lexists(part)]
        changeset = ownership.with_lost(changeset, [part for part in lost if part not in (head.lost_objects or ())])
        if log:
            head.lost_objects = lost or None
        known = self._circumstances(head, since)
        changeset, remarks = ownership.own_changes(changeset, self.path, known)
        if log:
            head.worktrees = known.made or None
        for text in remarks:
            if log:
                log.add("noticed", text=clean(text))
        return changeset

    def _circumstances(self, head: Head, since_ns: int) -> Circumstances:
        calls, spec = Hooked.of(head).calls, self.run.spec
        command = " ".join(spec.command) or (head.label if spec.job else None) or ""
        return Circumstances(
            since_ns,
            made=list(head.worktrees or ()),
            named=[path for call in calls for path in call.paths or ()],
            ran_in=[call.cwd for call in calls if call.cwd and call.paths is None],
            commands=[command, *(call.label for call in calls if call.paths is None)],
            has_another_run=lambda folder: has_another_run(self.run, folder, since_ns),
        )

    def _capture(self, blobs: Blobs, head: Head) -> Capture:
        self._looked_at_ns = time.time_ns()  # What is written while it looks is not something that it has missed.
        scope = self._scope_for(head)
        if (scope.git_parts, scope.mounts) != (self.scope.git_parts, self.scope.mounts):
            self.scope = scope  # Another process has tracked more.
        is_after = head.snapshot is not None  # Nothing starts without a whole snapshot, but what is done is recorded.
        if self.watcher:
            self.watcher.use(self.scope)
            return self.watcher.capture(blobs, self.covered(head), self.progress, is_after)
        return capture(blobs, self.scope, self.covered(head), progress=self.progress, within_room=is_after)

    def _name_gaps(self, log: Transaction, found: Capture) -> None:
        for text in warnings.about_unprotected(found.unprotected, self.path):
            log.add("noticed", text=clean(text))

    def refuse_too_wide(self, root: str) -> None:
        if is_within(os.path.realpath(os.path.expanduser("~")), root):
            reason = (
                f"{root} is your home folder, or holds it: a rollback there would also take back what every "
                "other program did meanwhile. Narrow it: run in a project's folder, or pass --workspace DIR."
            )
            raise TakebackError("workspace_too_large", printable(reason))
        if is_within(root, self.scope.home):
            raise TakebackError("workspace_in_store", printable(f"{root} lies inside takeback's own home."))


def identity_of(folder: str) -> str | None:
    """Tells a folder from another at the same path. Inode numbers alone get reused at once."""
    try:
        status = os.lstat(folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISDIR(status.st_mode) or os.path.realpath(folder) != folder:
        return f"not a folder:{status.st_ino}"
    generation = str(getattr(status, "st_birthtime", ""))
    if sys.platform == "linux":
        with suppress(OSError):
            fd = os.open(folder, os.O_RDONLY)
            try:
                generation = fcntl.ioctl(fd, _INODE_GENERATION, bytes(8)).hex()
            finally:
                os.close(fd)
    return f"{status.st_ino}:{generation}"
