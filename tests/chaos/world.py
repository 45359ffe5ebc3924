"""The outside world: an API, a mail server, a collector, and what a look at them and at the disk finds."""

import asyncio
import json
import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from chaos.deeds import CHANGED, ORIGINAL
from chaos.plan import kind_of
from support.checks.trees import tree, write
from support.servers import otlp_collector
from support.servers.http_shop import Shop
from support.servers.smtp import SmtpServer

DATABASE = "shop.db"
_ANSWER_AFTER = 0.15
"""An effect is made this long before its answer, so that faults fall in between."""


class Ledger(Shop):
    """Keeps every call. Only `bookings` takes each key once, and only `refunds` refuses a charge that comes late."""

    def reset(self):
        self.calls = defaultdict(list)
        return super().reset()

    def answer(self, request):
        _, verb, run, deed = request.target.split("/")
        self.calls[run, deed].append((verb, json.loads(request.body)["id"], request.headers.get("idempotency-key")))
        time.sleep(_ANSWER_AFTER)
        return 201, {}, {}

    def standing(self, run, deed):
        calls, found = list(self.calls[run, deed]), []
        for verb, id, _ in calls:
            if verb == "releases":
                found = [each for each in found if each != id]
            elif verb in ("charges", "orders") or (verb == "bookings" and id not in found):
                found.append(id)
        return len([id for id in found if ("refunds", id) not in {call[:2] for call in calls}])

    def refunds_of_one_charge(self, run, deed):
        """As many as a server that honours idempotency keys would pay out."""
        keys = defaultdict(set)
        for number, (verb, id, key) in enumerate(list(self.calls[run, deed])):
            if verb == "refunds":
                keys[id].add(key or number)
        return max(map(len, keys.values()), default=0)


class SlowPost(SmtpServer):
    def __init__(self):
        super().__init__()
        self.received = []

    async def handle_DATA(self, server, session, envelope):
        await super().handle_DATA(server, session, envelope)
        self.received += self.subjects
        self.envelopes.clear()
        await asyncio.sleep(_ANSWER_AFTER)
        return "250 OK"


@dataclass
class Sight:
    """Of one run, at one time."""

    marks: dict[str, int] = field(default_factory=dict)
    """How many times each deed's effect stands."""
    refunds: dict[str, int] = field(default_factory=dict)
    testimony: list[dict] = field(default_factory=list)
    tree: dict = field(default_factory=dict)
    """Without the database, and without git's objects, which are never deleted."""
    damage: str = ""
    """What git or SQLite finds wrong."""


class World(ExitStack):
    def __init__(self):
        super().__init__()
        self.shop = self.enter_context(Ledger())
        self.callback(self.shop.shutdown)
        self.post = self.enter_context(closing(SlowPost()))
        self.collector = self.enter_context(otlp_collector.over_http())
        self._spans = defaultdict(set)

    def furnish(self, job):
        """The workspace and the database, as they are before the run."""
        shutil.rmtree(job.workspace, ignore_errors=True)
        write(job.workspace, {f"src/{name}": ORIGINAL for name in ("untouched", *job.deeds)})
        if "commit" in map(kind_of, job.deeds):
            job.git("init", "--template=")
            job.git("add", "src/untouched")
            job.git("commit", "--message", "first")
        Path(job.facts["database"]).unlink(missing_ok=True)
        with closing(sqlite3.connect(job.facts["database"])) as database:
            for deed in job.deeds:
                if kind_of(deed) == "insert":
                    database.execute(f"CREATE TABLE {deed} (text)")

    def look(self, job):
        sight, kinds = Sight(testimony=job.testimony()), set(map(kind_of, job.deeds))
        rows, commits = {}, []
        if "insert" in kinds:
            rows, sight.damage = _rows(Path(job.facts["database"]))
        if "commit" in kinds:
            commits = job.git("log", "--format=%s", check=False).stdout.split()
            if (fsck := job.git("fsck", check=False)).returncode:
                sight.damage += fsck.stderr
        for deed in job.deeds:
            file = job.workspace / "src" / deed
            match kind_of(deed):
                case "edit" | "delete":
                    sight.marks[deed] = int(_text(file) != ORIGINAL)
                case "create":
                    sight.marks[deed] = int(_text(job.workspace / deed / "inner" / "file") == CHANGED)
                case "commit":
                    sight.marks[deed] = commits.count(deed)
                case "insert":
                    sight.marks[deed] = rows.get(deed, 0)
                case "mail":
                    sight.marks[deed] = self.post.received.count(f"{job.id} {deed}")
                case "post" | "book" | "charge" | "announce" | "pay":
                    sight.marks[deed] = self.shop.standing(job.id, deed)
                    sight.refunds[deed] = self.shop.refunds_of_one_charge(job.id, deed)
        # Git's objects and reflogs only ever grow.
        sight.tree = tree(job.workspace, skip=(".git/objects", ".git/logs", DATABASE, f"{DATABASE}-journal"))
        return sight

    def spans_of(self, run_id):
        """Each as its event's id, its name, its trace and its own id. One that was sent again is there once."""
        while self.collector.spans:
            span = self.collector.spans.pop()
            said = otlp_collector.attributes(span)
            if "takeback.event.id" in said:
                found = (
                    said["takeback.event.id"],
                    said["takeback.event.type"],
                    span.trace_id.hex(),
                    span.span_id.hex(),
                )
                self._spans[said["takeback.run.id"]].add(found)
        return set(self._spans[run_id])


def _text(path):
    with suppress(FileNotFoundError):
        return path.read_text()


def _rows(path):
    """Read from a copy: to open the file could roll its journal back, or wait for a frozen command's lock."""
    with tempfile.TemporaryDirectory() as folder:
        for file in path.parent.glob(f"{path.name}*"):
            shutil.copy(file, folder)
        try:
            with closing(sqlite3.connect(Path(folder, path.name))) as database:
                tables = [name for (name,) in database.execute("SELECT name FROM sqlite_schema")]
                rows = {name: database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables}
                return rows, database.execute("PRAGMA integrity_check").fetchone()[0].removeprefix("ok")
        except sqlite3.Error as error:
            return {}, str(error)
