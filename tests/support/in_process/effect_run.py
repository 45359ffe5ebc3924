"""A real run in a real store, moved by the code that the worker runs, but with no Temporal in between."""

import os
from contextlib import contextmanager
from dataclasses import replace

from support.system.memory_folders import home_in
from takeback.contract.policy.loading import PolicyFile, combine
from takeback.control.runs import start
from takeback.effects.base.context import PreviewState
from takeback.effects.base.recorder import RunRecorder, find_recorder
from takeback.effects.revert import reverter
from takeback.store.home import Home
from takeback.store.runs import effect_log
from takeback.store.runs.stored_run import StoredRun


class EffectRun:
    def __init__(self, folder, policy="", env=None):
        self.workspace = folder / "workspace"
        self.workspace.mkdir(parents=True)
        settings = combine([PolicyFile("policy.toml", policy.encode(), trusted=True)])
        assert not settings.notices, settings.notices
        spec = start.attached_spec(os.path.realpath(self.workspace), settings)
        self._open(StoredRun.create(Home(home_in(folder)), replace(spec, environment=env or {})))

    def _open(self, run):
        self.run, self.recorder = run, RunRecorder(run)
        self._moves, self._reverted, self._divided = {}, [], []

    @contextmanager
    def recording(self):
        token = find_recorder.set(lambda: self.recorder)
        try:
            yield self
        finally:
            find_recorder.reset(token)

    @property
    def journal(self):
        """All that is written in the log."""
        return self.recorder.log.path.read_text() if self.recorder.log.path.exists() else ""

    @property
    def effects(self):
        """Those in effect, oldest first."""
        stored = effect_log.load_all(self.recorder.log) if self.journal else []
        return [each for each in stored if not each.empty and each.id not in self._reverted + self._divided]

    def move(self, stored, redo=False, force=False):
        """Returns the problem, or None."""
        moves = self._moves[stored.id] = self._moves.get(stored.id, -1) + 1
        worker = RunRecorder(self.run)
        moved = reverter.revert_or_redo(worker, reverter.load_when_ended(worker, stored.ref, 0), moves, redo, force)
        if moved.taken and moved.failed:
            self._divided.append(stored.id)
            self._reverted = [each for each in self._reverted if each != stored.id]
            self._reverted.append((moved.failed if redo else moved.taken).effect.ref.rpartition(":")[2])
        elif moved.taken:
            (self._reverted.remove if redo else self._reverted.append)(stored.id)
        return moved.problem

    def rollback(self, force=False):
        """Returns the problems."""
        return [problem for each in reversed(self.effects) if (problem := self.move(each, force=force))]

    def redo(self, force=False):
        reverted = [each for each in effect_log.load_all(self.recorder.log) if each.id in self._reverted]
        return [problem for each in reverted if (problem := self.move(each, redo=True, force=force))]

    def preview(self, force=False):
        with PreviewState() as preview:
            return [
                reverter.preview_effect(self.recorder, each, 0, False, force, preview)
                for each in reversed(self.effects)
            ]

    def diff(self):
        return [line for each in self.effects for line in reverter.diff_lines(self.recorder, each)]
