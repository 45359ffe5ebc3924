"""Another package's kind of effect: a file somewhere, which stands for anything outside the workspace."""

import os
import signal
from datetime import datetime
from pathlib import Path

import takeback


class Marker(takeback.Effect):
    kind = "marker"
    can_redo = True

    path: Path
    text: str
    final: bool = False

    @property
    def summary(self):
        return f"made {self.path.name}"

    @property
    def irreversible(self):
        return "it is final." if self.final else None

    def describe(self, site):
        return [f"+{self.text}"]

    def check(self, site):
        if self.path.exists() and self.path.read_text() != self.text and not site.force:
            raise takeback.Stuck("someone has changed it")
        return [f"{'write' if site.redoing else 'remove'} {self.path.name}"]

    def revert(self, site):
        self.check(site)
        self.path.unlink(missing_ok=True)

    def redo(self, site):
        self.path.write_text(self.text)

    def forget(self, site):
        self.path.with_suffix(".forgotten").touch()


class Parcel(takeback.Effect):
    """It is held back, as a mail is."""

    kind = "parcel"

    path: Path
    leaves: datetime

    @property
    def summary(self):
        return f"holds {self.path.name}"

    @property
    def due(self):
        return self.leaves

    def check(self, site):
        if self.path.exists():
            raise takeback.Stuck("it has left")
        return [f"withdraw {self.path.name}"]

    def revert(self, site):
        self.check(site)

    def deliver(self, site):
        with self.path.open("a") as file:
            file.write("left\n")
        return f"{self.path.name} has left"


class Tripwire(Marker):
    """It kills the worker that first tries to revert it."""

    kind = "marker.tripwire"

    def revert(self, site):
        if not self.path.exists():
            self.path.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def mark(path, text="marked", final=False):
    with takeback.record(Marker(path=path, text=text, final=final), f"Mark {Path(path).name}"):
        Path(path).write_text(text)


def post(path, leaves):
    takeback.record(Parcel(path=path, leaves=leaves), f"Post {Path(path).name}").end()


def trip(path):
    takeback.record(Tripwire(path=path, text=""), "Tripwire").end()
