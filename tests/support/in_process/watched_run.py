"""A run under the real tracer, whose process does what the test says, one step at a time. No Temporal is needed.

The test's own process is the person.
"""

import json
import os
import subprocess
import sys

import pytest

from support.checks.trees import next_tick
from support.generators import kernel_writes
from support.in_process.file_run import FileRun
from support.in_process.journaled_run import JournaledRun
from support.in_process.traced_command import TracedCommand
from support.system.memory_folders import home_in
from takeback.contract.model.journal import Action, EffectRef
from takeback.effects.authorship import kept_changes
from takeback.effects.files import writer
from takeback.effects.files.paths import relative
from takeback.effects.revert.file_records import FileRevertRecord
from takeback.store.system.process_id import own_id


class WatchedRun(JournaledRun):
    def __init__(self, file_run, begins_action=True, **settings):
        next_tick()  # Or the first files could seem newer than the first snapshot.
        super().__init__(file_run, watch="processes", **settings)
        self.path = file_run.path
        self._read_to = 0
        with self.run.log.transaction() as log:
            state = log.state
            state.launch, state.phase, state.watch, state.supervisor = 1, "running", "processes", own_id()
            self.workspace.begin_action(log, "a command") if begins_action else self.workspace.start_counting(log)
        program = [sys.executable, "-BP", kernel_writes.__file__]
        self.command = TracedCommand(self.run, program, stdin=subprocess.PIPE, env=file_run.env)

    def do(self, step, *arguments, at_once=False):
        """Have the run take a step. The tracer gets a moment afterwards, unless the person acts `at_once`."""
        process = self.command.process
        for each in [[step, *arguments], *[["catch_up"]] * (not at_once)]:
            print(json.dumps(each, default=os.fspath), file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n", each

    def shell(self, script):
        self.do("sh", script)

    def end(self):
        self.command.wait(None)
        with self.run.log.transaction() as log:
            self.workspace.record_changes(log, keep_counting=False)
            log.state.phase = "ended"
        return self

    def catch_up(self):
        """Bring `actions` up to date with the log."""
        while batches := self.run.log.read(self._read_to):
            self._read_to = batches[-1]["end"]
            for entry in (entry for batch in batches for entry in batch["entries"]):
                if entry["type"] == "began":
                    fields = {"label": entry["label"], "kind": entry["kind"], "started_at": entry["at"]}
                    self.actions.append(Action(id=entry["id"], position=len(self.actions), **fields))
                elif entry["type"] == "ended":
                    action = next(each for each in self.actions if each.id == entry["id"])
                    action.effect = entry["effect"] and EffectRef(**entry["effect"])
                    action.kept = entry.get("kept")
        return self.actions

    @property
    def kept(self):
        return kept_changes.combined(self.file_run.blobs, (each.kept for each in self.catch_up() if each.kept))

    def take_back(self, **how):
        """End the run and roll it back. Returns what is stuck, with why."""
        if self.run.log.state().phase == "running":
            self.end()
        self.catch_up()
        stuck = {}
        for report in self.rollback(**how):
            if report.record:
                problems = FileRevertRecord.load(self.file_run.blobs, report.record).problems
                stuck |= {relative(path, str(self.path)): why for path, why in problems}
            elif report.problem:
                stuck["a database"] = report.problem
        return stuck


@pytest.fixture
def place(tmp_path, monkeypatch):
    """The project, in which the person works. Unlike `file_run` it keeps this process's rights, as the tracer does."""
    monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
    home_in(tmp_path)
    made = FileRun(tmp_path)
    with made.blobs:
        yield made


@pytest.fixture
def watched(place):
    """Call it to start a run, once the project has its first files."""
    runs = []

    def start(**settings):
        runs.append(WatchedRun(place, **settings))
        return runs[-1]

    yield start
    for run in runs:
        if run.command.process.returncode is None:
            run.command.wait(None)
