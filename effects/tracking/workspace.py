"""Turns the changes in a run's workspace into actions, apart from those of a person or another run.

The log's state holds a snapshot exactly while changes count as the run's. For a command that is while it runs, and for
an agent during its calls. For an attached run it is always, except during a takeover, and apart from paths that another
run is writing (`lent`). A conversation's run is attached too, but counts only what `agent_calls` says is its agent's.

Where a launch's processes are watched, the changes to files are divided by the tracer's record. Then what those
processes change in files counts at all times, and the snapshot says only when databases do.
"""

import os
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.policy.settings import POLICY_FILE
from takeback.contract.text import LABEL_LIMIT, clean, printable, some
from takeback.effects.agent_calls import authors
from takeback.effects.authorship.spans import RecordedSpans, ScanTime, TraceCursor
from takeback.effects.files import describe, ignored_copies
from takeback.effects.files.ambiguous_changes import is_all_ambiguous, mark_late_changes
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import layout, ownership
from takeback.effects.files.outside.changes import outside_changes
from takeback.effects.files.paths import relative
from takeback.effects.tracking import (
    conversation,
    database_files,
    outward_journal,
    own_changes,
    state_records,
    warnings,
    watcher_gaps,
)
from takeback.effects.tracking.own_changes import WorkspaceChanges
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.effects.tracking.workspace_identity import identity_of
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.file_versions import discard_copies
from takeback.store.runs.log import LogState, LogTransaction, now
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import CaptureResult, Progress, capture, no_progress
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import UNPROTECTED, Snapshot, kind_of
from takeback.store.system import mounts
from takeback.store.system.inodes import file_clock_ns
from takeback.store.system.paths import is_within

if TYPE_CHECKING:
    from takeback.effects.authorship.division import Authorship
    from takeback.effects.sql.databases.tracker import DatabaseTracker
    from takeback.store.snapshots.watcher import Watcher

_COPIES_LAST_NS = 10**9
"""A copy is made a little before the note that names it."""


class Workspace:
    """Takes the snapshots of one run's files and databases, and journals the differences."""

    def __init__(self, run: StoredRun, progress: Progress = no_progress) -> None:
        self.run = run
        self.path = run.spec.workspace
        self.progress = progress
        self.scope = self._scope_for(run.log.state() if run.spec.git_parts else LogState())
        self.watcher: Watcher | None = None
        self._looked_at_ns = self._left_at_ns = 0
        self._scan: ScanTime | None = None
        """When the latest snapshot was taken, if the run's processes are watched."""

    @cached_property
    def databases(self) -> "DatabaseTracker":
        from takeback.effects.sql.databases.tracker import DatabaseTracker

        return DatabaseTracker(self.run)

    def roots(self, log_state: LogState) -> list[str]:
        """Return the paths that this run alone may write in."""
        return [self.path, *(path for path in log_state.tracked if path not in self.run.spec.repositories)]

    def covered(self, log_state: LogState) -> list[str]:
        """Return the paths that its snapshots hold.

        Runs in other worktrees share the repositories, so no lock takes those.
        """
        roots = self.roots(log_state)
        return [*roots, *(it for it in self.run.spec.repositories if not any(is_within(it, root) for root in roots))]

    def _scope_for(self, log_state: LogState) -> SnapshotScope:
        """Return what a snapshot takes in. Tracking a repository adds its objects, however many they are."""
        spec = self.run.spec
        roots = self.roots(log_state)
        stores = {f"{path}/{name}" for path in log_state.tracked for name in ("objects", "lfs")}
        parts = (it for it in spec.git_parts if it not in stores and not any(is_within(it, root) for root in roots[1:]))
        known = mounts.known_to(self.run.folder, self.path)
        return SnapshotScope(self.path, spec.settings, str(self.run.home.path), tuple(parts), known)

    def is_conversation(self, log_state: LogState) -> bool:
        return log_state.hooked is not None and self.run.attached

    def take_first_snapshot(self, log: LogTransaction, meanwhile: Callable[[], object] | None = None) -> None:
        """Take the first snapshot, refuse what is too large, and name what cannot be protected."""
        for root in self.roots(log.state):
            self.refuse_too_wide(root)
        began_ns = file_clock_ns()
        with Blobs(self.run.home) as blobs:
            found = capture(blobs, self.scope, self.roots(log.state), True, self.progress, meanwhile=meanwhile)
            self._add_repositories(blobs, log.state, found)
            state_records.note_first(self.run, found.snapshot.save(), found.fresh_until_ns, began_ns)
        log.state.workspace_identity = identity_of(self.path)
        self._name_unprotected(log, found)

    def _add_repositories(self, blobs: Blobs, log_state: LogState, found: CaptureResult) -> None:
        """Add the repositories outside the workspace that git commands in it work on.

        They count towards no limit of its size.
        """
        spec = self.run.spec
        own = layout.git_dirs_of(self.path, found.git_pointers, spec.environment.get("GIT_DIR"))
        if not (outer := layout.outer_repositories(own, self.path)):
            return
        self.run.replace_spec(replace(spec, repositories=outer, git_parts=layout.parts_left_out(outer, own, self.path)))
        self.scope = self._scope_for(log_state)
        more = capture(blobs, self.scope, self.covered(log_state)[len(self.roots(log_state)) :], progress=self.progress)
        found.snapshot.roots |= more.snapshot.roots
        found.unprotected |= more.unprotected
        found.snapshot.save()
        blobs.commit()

    def start_counting(self, log: LogTransaction) -> None:
        """Take a snapshot, from which on changes are the run's."""
        outward_journal.catch_up(self.run, log)
        with Blobs(self.run.home) as blobs:
            if self.is_conversation(log.state) and log.state.snapshot is None:
                # What a detached process has changed outside since the last call belongs to no call.
                outside_changes(self.run, log.state, blobs, self.scope, log)
            snapshot = self._just_taken(log.state, blobs) or self._look_after_gap(log, blobs)
            log.state.snapshot = snapshot.save()
            log.state.counted_since = file_clock_ns()
            ignored_copies.note(self.run.folder, log.state.counted_since, snapshot, self.scope)
        database_files.start_counting(log)
        if log.state.databases:
            self.databases.start_counting(log)

    def _just_taken(self, log_state: LogState, blobs: Blobs) -> Snapshot | None:
        """Return the first snapshot, if a command that is about to start for the first time can begin from that."""
        is_first_start = self.run.spec.command and log_state.actions == 0 and not log_state.databases
        if not (is_first_start and (first := state_records.first_if_fresh(self.run, blobs, self.covered(log_state)))):
            return None
        snapshot, began_ns = first
        if log_state.watch == "processes":
            scan = ScanTime(0, began_ns).end(self.run.folder)
            cursor = TraceCursor.first(self.run.folder, log_state.launch, snapshot.save(), scan)
            log_state.trace_cursor = cursor.stored()
        return snapshot

    def begin_action(self, log: LogTransaction, label: str, tool: str | None = None) -> None:
        if log.state.snapshot is None:
            self.start_counting(log)
        if self.run.spec.job:
            log.state.label = label
        log.begin_action(label, names.FILES_KIND, tool)
        authors.attribute(log)

    def record_changes(
        self,
        log: LogTransaction,
        outcome: str = "ok",
        keep_counting: bool = True,
        last_seen_ns: int = 0,
        beside: RevertWrites | None = None,
    ) -> None:
        """End the open action with the changes so far. An attached run has one only if there are some."""
        log_state = log.state
        outward_journal.catch_up(self.run, log)
        if log_state.snapshot is None:
            if self._watched_since(log_state):
                with Blobs(self.run.home) as blobs:
                    self._look_after_gap(log, blobs)
            return
        if self.run.attached:
            self.check_in_place(log_state)
        with Blobs(self.run.home) as blobs:
            found = self._capture(blobs, log_state)
            own = self._take_changes(log, blobs, log_state.snapshot, found, beside)
            changeset = own.changeset
            knows_authors = own.authorship and not own.authorship.record.was_tracer_killed
            if last_seen_ns and time.time_ns() > last_seen_ns and not knows_authors:
                changeset = mark_late_changes(changeset, last_seen_ns)
            call = log_state.action
            cause = log_state.label if log_state.action else None
            self._journal(log, changeset, found, outcome, own.authorship)
            since = file_clock_ns() if keep_counting else None
            if since:
                ignored_copies.note(self.run.folder, since, found.snapshot, self.scope)
        outward_journal.add_hosts(log, call)
        self.record_database_changes(log, cause, call, own.authorship)
        log_state.snapshot = changeset.after_ref if keep_counting else None
        log_state.counted_since = since
        database_files.start_counting(log)

    def record_database_changes(
        self, log: LogTransaction, cause: str | None, call: str | None, authorship: "Authorship | None" = None
    ) -> None:
        log_state = log.state
        if log_state.databases and not self.counts_databases(log_state):
            self.databases.start_counting(log)
        elif log_state.databases and conversation.are_database_changes_ambiguous(self, log_state):
            self.databases.record_changes(log, log_state.label, doubtful=True)
        elif log_state.databases and authorship:
            own, others = authorship.of_databases([each["name"] for each in log_state.databases])
            self.databases.record_changes(log, cause, call, not_own=others - own, shared=others & own)
        elif log_state.databases:
            self.databases.record_changes(log, cause, call)

    def record_found_changes(self, log: LogTransaction) -> None:
        if log.state.databases:
            self.databases.record_found_changes(log)

    def counts_databases(self, log_state: LogState) -> bool:
        return authors.counts_databases(self.run, log_state)

    def snapshot_now(self, log_state: LogState) -> str:
        with Blobs(self.run.home) as blobs:
            ref = self._capture(blobs, log_state).snapshot.save()
            blobs.commit()
        return ref

    def record_missed_changes(self, log: LogTransaction) -> None:
        """Scan in full, and record what the watcher has not seen."""
        if not (self.watcher and self.watcher.is_watching):
            return
        with Blobs(self.run.home) as blobs:
            watched_at = time.time_ns()
            watched = self._look_after_gap(log, blobs)
            found = capture(blobs, self.scope, self.covered(log.state), progress=self.progress)
            self.journal_missed(log, Changeset.between(blobs, watched.save(), found.snapshot), found, watched_at)
            log.state.baseline = found.snapshot.save()

    def _look_after_gap(self, log: LogTransaction, blobs: Blobs) -> Snapshot:
        """Take a snapshot after a time in which changes did not count.

        What has changed since the run left the files is the person's, unless it is older than that, or the tracer has
        seen the run make it.
        """
        baseline = log.state.baseline
        found = self._capture(blobs, log.state)
        is_watched = self.watcher and self.watcher.is_watching
        if self._scan:
            self._record_gap(log, blobs, found, self._scan)
        elif self._left_at_ns and baseline and is_watched:
            self.journal_missed(log, Changeset.between(blobs, baseline, found.snapshot), found, self._left_at_ns)
        return found.snapshot

    def _watched_since(self, log_state: LogState) -> str | None:
        """Return the snapshot after which the launch's processes may have made changes that no action has."""
        cursor = TraceCursor.of(log_state)
        return cursor.snapshot if cursor and log_state.phase == "running" else None

    def _record_gap(self, log: LogTransaction, blobs: Blobs, found: CaptureResult, scan: ScanTime) -> None:
        """Record what the watched processes have changed between an agent's calls, and move the cursor on."""
        log_state = log.state
        earlier = None if log_state.snapshot else self._watched_since(log_state)
        if earlier is None:
            snapshot = found.snapshot.save()
            if cursor := TraceCursor.of(log_state):
                cursor = RecordedSpans(self.run.folder, cursor, scan).next_cursor(snapshot)
            cursor = cursor or TraceCursor.first(self.run.folder, log_state.launch, snapshot, scan)
            log_state.trace_cursor = cursor.stored()
            return
        own = self._take_changes(log, blobs, earlier, found)
        if own.changeset.changes and own.authorship:
            names = {each["name"] for each in log_state.databases or ()}
            written, shared = own.authorship.of_databases(names)
            self._journal(log, own.changeset, found, "ok", own.authorship)
            if written:
                self.databases.record_changes(log, log_state.label, not_own=names - written, shared=shared)
            database_files.start_counting(log)

    def journal_missed(self, log: LogTransaction, changeset: Changeset, found: CaptureResult, moment_ns: int) -> None:
        if self._scan:
            changeset = watcher_gaps.written_by_run(changeset, self.run.folder)
        known = own_changes.call_facts(self, log.state, moment_ns)
        early = ownership.own_changes(watcher_gaps.made_before(changeset, moment_ns), self.path, known)[0]
        if early.changes:
            log.state.label = watcher_gaps.LABEL
            self._journal(log, early, found, "ok")

    def summary_since(self, earlier: str | None, log_state: LogState) -> str:
        """Summarise what differs between a snapshot and the one from which changes are now counted."""
        if earlier is None or log_state.snapshot is None:
            return ""
        with suppress(TakebackError), Blobs(self.run.home) as blobs:
            changeset = Changeset.between(blobs, earlier, Snapshot.load(blobs, log_state.snapshot))
            return describe.summary(changeset, self.path, describe.NAMED_TO_AN_AGENT)
        return ""

    def _journal(
        self,
        log: LogTransaction,
        changeset: Changeset,
        found: CaptureResult,
        outcome: str,
        authorship: "Authorship | None" = None,
    ) -> None:
        log_state = log.state
        division = (
            database_files.divide(self, log_state, changeset)
            if log_state.claimed
            else database_files.Division(changeset)
        )
        changeset = division.files
        effect = self.effect_of(changeset) if changeset.changes else None
        kept = authorship.save_kept(self.path) if authorship and (effect or log_state.action) else None
        changeset.blobs.commit()
        if effect and log_state.action is None:
            log.begin_action(log_state.label or describe.EDITS_LABEL, names.FILES_KIND)
        if log_state.action:
            log.end_action(outcome, effect, kept)
            authors.attribute(log, changeset)
        division.journal(self.run, log)
        if f"{self.path}/{POLICY_FILE}" in changeset.changes:
            log.add("noticed", text=f"This run changed {POLICY_FILE}. Read it before the next run does.")
        if doubtful := changeset.doubtful & changeset.changes.keys():
            late = some(sorted(relative(path, self.path) for path in doubtful))
            log.add("noticed", text=clean(f"These changes may be yours: {late}."))
        if self.is_conversation(log_state):
            conversation.notice_lost_hooks(self, log, changeset)
        known = {path for path, (before, _) in changeset.changes.items() if kind_of(before) == UNPROTECTED}
        newly = {
            path: why for path, why in found.unprotected.items() if path in changeset.changes and path not in known
        }
        for text in warnings.about_unprotected(newly, self.path):
            log.add("noticed", text=clean(text))
        if self.run.spec.job:
            log_state.baseline, self._left_at_ns = changeset.after_ref, self._looked_at_ns
        else:
            log_state.baseline = changeset.after_ref
        log_state.workspace_identity = identity_of(self.path)

    def checkpoint(self, log: LogTransaction, label: str | None, **signature: str | None) -> None:
        """Record the changes so far and set a checkpoint. A running command continues as a new action."""
        splits_a_command = log.state.action is not None
        if self.run.attached:
            self.catch_up(log)
        else:
            self.record_changes(log)
        if log.state.databases and self.run.attached and not self.is_conversation(log.state):
            self.databases.refuse_if_unread(log.state)
        label = clean(label, LABEL_LIMIT) if label else None
        log.state.checkpoints += 1
        if log.state.snapshot is None:
            state_records.note_checkpoint(self, log.state)
        log.add("checkpointed", label=label, origin="request", at=now(), **signature)
        if splits_a_command:
            self.begin_action(log, f"{log.state.label or self.run.spec.label} (after {label or 'a checkpoint'})")

    def catch_up(self, log: LogTransaction) -> None:
        """Record an attached run's edits so far."""
        counts_in_takeover = log.state.gate == "held" and conversation.counts_in_takeover(self, log.state)
        if log.state.gate == "open" or counts_in_takeover:
            with self.run.lock("reading").held(self.roots(log.state)):
                if self.is_conversation(log.state):
                    self.record_changes(log, "unknown")
                elif log.state.snapshot is None:
                    self.start_counting(log)
                else:
                    self.record_changes(log)
                log.state.lent = []  # With the lock in hand, nobody is still writing.

    def obstacle(self) -> TakebackError | None:
        """Return the error that stands in the way of writing here, if any."""
        try:
            log_state = self.run.log.state()
            self.run.lock("reading").check(self.roots(log_state))
            if self.is_conversation(log_state):
                conversation.check_no_call_running(log_state)
            if log_state.action is None:  # A command that is at work may replace its own workspace.
                self.check_in_place(log_state)
        except (OSError, TakebackError) as error:
            return explain(error)
        return None

    def track(self, log: LogTransaction, paths: list[str]) -> None:
        """Protect more paths, as they are now."""
        log_state = log.state
        new: list[str] = []
        for path in sorted(paths):
            self.refuse_too_wide(path)
            known = [*self.roots(log_state), *log_state.tracked, *new]
            if path not in self.run.spec.repositories:
                known += [it for it in self.covered(log_state) if is_within(path, it)]
            else:
                known = [it for it in known if it == path or not is_within(it, path)]
            if inner := next((root for root in known if root != path and is_within(root, path)), None):
                reason = f"{path} holds {inner}, which is already protected. Track what lies beside it instead."
                raise TakebackError("overlapping_paths", printable(reason))
            if not any(is_within(path, root) for root in known):
                new.append(path)
        self.run.lock("reading").check([path for path in new if path not in self.run.spec.repositories])
        if new:
            mounts.accept(self.run.folder, mounts.with_those_of(new, self._scope_for(log_state).mounts))
        scope = self._scope_for(replace(log_state, tracked=[*log_state.tracked, *new]))
        with Blobs(self.run.home) as blobs:
            found = capture(blobs, scope, new, True, self.progress)
            if log_state.snapshot:
                earlier = Snapshot.load(blobs, log_state.snapshot)
                log_state.snapshot = Snapshot(blobs, {**found.snapshot.roots, **earlier.roots}).save()
                blobs.commit()
        log_state.tracked = [*log_state.tracked, *new]
        self.scope = scope
        log_state.followed = [path for path in log_state.followed or () if path not in paths] or None
        if new and self.is_conversation(log_state):
            conversation.forget_snapshots(log_state)
        self._name_unprotected(log, found)

    def changes_so_far(self, blobs: Blobs) -> Changeset | None:
        """Return the file changes that no action has yet, without recording them."""
        division = self.division_so_far(blobs)
        return division.files if division else None

    def division_so_far(self, blobs: Blobs) -> database_files.Division | None:
        log_state = self.run.log.state()
        if (snapshot := log_state.snapshot or self._watched_since(log_state)) is None:
            return None
        own = own_changes.since(self, blobs, log_state, snapshot, self._capture(blobs, log_state), self._scan)
        if not (log_state.snapshot or own.changeset.changes):
            return None
        return replace(database_files.divide(self, log_state, own.changeset), authorship=own.authorship)

    def record_as_sql(self, log: LogTransaction, path: str) -> None:
        """Record changes within a database file as SQL from now on. Those so far are recorded first."""
        log_state = log.state
        if not (log_state.watch == "processes" or any(is_within(path, root) for root in self.roots(log_state))):
            return
        if log_state.snapshot:
            with Blobs(self.run.home) as blobs:
                found = self._capture(blobs, log_state)
                changeset = own_changes.since(self, blobs, log_state, log_state.snapshot, found, self._scan).changeset
                has_unrecorded = database_files.is_unaccounted(self, log_state, changeset, path)
            if has_unrecorded:
                splits_a_command = log_state.action is not None
                self.record_changes(log)
                if splits_a_command:
                    self.begin_action(log, log_state.label or self.run.spec.label)
        if path not in (log_state.claimed or ()):
            log_state.claimed = [*(log_state.claimed or ()), path]
        if log_state.claimed_since is None:
            database_files.start_counting(log)

    def track_database(self, log: LogTransaction, url: str) -> None:
        from takeback.effects.sql.engines import engine_of

        if os.path.isabs(name := engine_of(url).name_of(url)):
            self.record_as_sql(log, name)
        self.record_found_changes(log)  # It may be one of those, whose changes so far stay nobody's.
        self.databases.track(log, url)

    def effect_of(self, changeset: Changeset) -> dict[str, Any]:
        effect = {"ref": changeset.save(), "summary": describe.summary(changeset, self.path)}
        return {**effect, "doubtful": True} if self.run.attached and is_all_ambiguous(changeset) else effect

    def check_in_place(self, log_state: LogState) -> None:
        identity = identity_of(self.path)
        if identity != log_state.workspace_identity:
            what = "was moved or deleted" if identity is None else "is not the folder that this run worked in"
            cure = "or have" if identity is None else "or move this one away and have"
            reason = (
                f"The workspace {self.path} {what}. Nothing was touched. Put it back, {cure} "
                f"`takeback workspace --run {shlex.quote(self.run.spec.run_id)}` rebuild it, then try again."
            )
            raise TakebackError("workspace_missing", printable(reason))

    def note_identity(self, log: LogTransaction) -> None:
        log.state.workspace_identity = identity_of(self.path)

    def adopt_rebuilt_folder(self) -> None:
        """Take a rebuilt folder for this run's workspace.

        How it differs from the lost one is no change of the run's.
        """
        with self.run.log.transaction() as log:
            log_state = log.state
            self.note_identity(log)
            self.scope = replace(self.scope, mounts=mounts.accept(self.run.folder, mounts.at_start(self.path)))
            if self.is_conversation(log_state):
                conversation.forget_snapshots(log_state)
            if log_state.snapshot:
                with Blobs(self.run.home) as blobs:
                    rebuilt = capture(blobs, self.scope, [self.path]).snapshot
                    log_state.snapshot = Snapshot(
                        blobs, Snapshot.load(blobs, log_state.snapshot).roots | rebuilt.roots
                    ).save()
                    blobs.commit()

    def _take_changes(
        self, log: LogTransaction, blobs: Blobs, snapshot: str, found: CaptureResult, beside: RevertWrites | None = None
    ) -> WorkspaceChanges:
        """Return the run's changes up to the latest snapshot, and note in the log's state that they are dealt with."""
        log_state = log.state
        own = own_changes.since(self, blobs, log_state, snapshot, found, self._scan, log, beside)
        log_state.lost_objects = own.lost_objects or None
        log_state.worktrees = own.worktrees or None
        for text in own.notices:
            log.add("noticed", text=clean(text))
        if own.authorship:
            record = own.authorship.record
            log_state.trace_cursor = record.next_cursor(own.changeset.after_ref).stored()
            # The later ones are needed again if this transaction fails.
            discard_copies(self.run.folder, record.cursor.scan.began_ns - _COPIES_LAST_NS)
        return own

    def _capture(self, blobs: Blobs, log_state: LogState) -> CaptureResult:
        self._looked_at_ns = time.time_ns()  # What is written while it looks is not something that it has missed.
        scope = self._scope_for(log_state)
        if (scope.git_parts, scope.mounts) != (self.scope.git_parts, self.scope.mounts):
            self.scope = scope  # Another process has tracked more.
        is_after = (
            log_state.snapshot is not None
        )  # Nothing starts without a whole snapshot, but what is done is recorded.
        scan = ScanTime.begin(self.run.folder) if log_state.watch == "processes" else None
        roots = self.covered(log_state)
        if self.watcher:
            self.watcher.use(self.scope)
            found = self.watcher.capture(blobs, roots, self.progress, is_after)
        else:
            found = capture(blobs, self.scope, roots, progress=self.progress, only_what_fits=is_after)
        self._scan = scan and scan.end(self.run.folder)
        return found

    def _name_unprotected(self, log: LogTransaction, found: CaptureResult) -> None:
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


def record_as_sql_in(home: str, key: str, path: str) -> None:
    """Call `Workspace.record_as_sql` for a tracked connection, which runs this in a process of its own."""
    run = StoredRun(Home(Path(home)), key)
    with run.log.transaction() as log:
        workspace = Workspace(run)
        workspace.record_found_changes(log)
        workspace.record_as_sql(log, path)
