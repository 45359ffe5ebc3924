"""A real command under a real tracer, with no supervisor and no server."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from takeback.store.runs.trace_record import TraceRecord, UnseenWriting
from takeback.supervision.tracer.link import TracerLink


class TracedCommand:
    """Starts at once. `run` is a `StoredRun`, and a text is a shell script. Other keywords go to `Popen`."""

    def __init__(self, run, command, launch=1, **options):
        self.record = TraceRecord(run.folder)
        self.start = self.record.end()
        self.workspace = run.spec.workspace
        self.link = TracerLink(run.home.path, run.key, run.folder, self.workspace)
        self.link.check()
        words = ["sh", "-ec", command] if isinstance(command, str) else command
        options = {"cwd": self.workspace, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        self.process = subprocess.Popen(words, preexec_fn=partial(self.link.join, launch), **options)

    def wait(self, status=0):
        """Wait for the command and for its record, check its status unless that is None, and keep its `output`."""
        self.output, self.errors = self.process.communicate()
        self.tracer_lived = self.link.catch_up()
        self.link.close()
        assert status in (None, self.process.returncode), (self.process.returncode, self.output, self.errors)
        return self

    def changes(self):
        """Each as `KIND PATH` or `KIND PATH <- SOURCE`, with paths from the workspace."""
        name = partial(os.path.relpath, start=self.workspace)
        return [
            f"{each.kind} {name(each.path)}" + (f" <- {name(each.source)}" if each.source else "")
            for each in self.record.changes(self.start)
        ]

    def unseen(self):
        return [each.how for each in self.record.read(self.start, only=UnseenWriting)]


def python(source, *arguments):
    return [sys.executable, "-BISc", source, *map(str, arguments)]


def stored_run(folder, **spec):
    """A run in a new home under `folder`, whose workspace is the new folder `project` there."""
    from takeback.store.home import Home
    from takeback.store.runs.stored_run import RunSpec, StoredRun

    folder = Path(os.path.realpath(folder))
    (folder / "project").mkdir(exist_ok=True)
    return StoredRun.create(Home(folder / "home"), RunSpec("run", "a command", str(folder / "project"), **spec))
