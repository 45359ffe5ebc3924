"""What the runs of a recorded home have done, and what a later release must make of them.

Each expectation is what was really there at an earlier moment, and never what takeback says of it.
"""

import asyncio
import os
import signal
import sqlite3
from contextlib import closing, suppress

from support.harness import played_conversation
from support.harness.project import Project
from support.harness.releases import contents_of
from support.workflows import recorded_homes

POLICY = '[recovery]\nundo_window = "36500d"\nmax_retries = 1\n\n[workspace]\nignore = ["*.tmp"]\n'
ROLLBACK = ("rollback", "--to", "start", "--yes")


class Story(Project):
    def __init__(self, path, env, client, release):
        super().__init__(path / "project", env, warm=False)
        self.client, self.run_id, self.steps = client, path.name, []
        self.is_early = release.startswith("0.2.")
        (self / "takeback.toml").write_text(POLICY)
        (path / "outside").mkdir()

    def now(self):
        return {name: contents_of(self.beside(name)) for name in ("project", "outside")}

    def expect(self, command, state, exit_status=0):
        self.steps.append({"command": command, "exit": exit_status, "looks": state})

    def database(self, name):
        with closing(sqlite3.connect(self / name)) as db:
            db.executescript("CREATE TABLE items (id INTEGER PRIMARY KEY, name); INSERT INTO items VALUES (1, 'one');")

    def program(self, code):
        self.beside("program.py").write_text(code)
        self.takeback("run", "--id", self.run_id, "--", "python", "../program.py")

    async def workflow(self, *plan):
        return await self.client.start_workflow("Yard", plan, id=self.run_id, task_queue=recorded_homes.QUEUE)

    def stack(self, name, weight=0):
        return ["stack", str(self / name), weight]


async def command(story):
    """Files and git. It has failed, and an undo waits to be redone."""
    story.sh("git init -q --template= -b main; mkdir src; seq 99 > src/old; echo a > a; git add .; git commit -qm One")
    start = story.now()
    script = """
        echo b >> a; rm -r src; ln -s a link; echo > run.sh; chmod 755 run.sh; takeback checkpoint half
        git checkout -qb work; git add .; git commit -qm Two; echo late > late; exit 1
    """
    story.run(script, "--id", story.run_id, expect=1)
    whole = story.now()
    story.takeback("undo", "late")
    story.expect(["redo"], whole)
    story.expect(ROLLBACK, start)


async def effects(story):
    """A tracked connection, a tracked database, and another package's kinds, one of them held back."""
    story.database("app.db"), story.database("dev.db")
    start = story.now()
    story.program("""
import sqlite3, subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from markers import mark, post
from takeback.effects import sql

subprocess.run(["takeback", "track", "sqlite:///dev.db"], check=True)
subprocess.run(["python", "-c", "import sqlite3; sqlite3.connect('dev.db').executescript('DROP TABLE items')"])
db = sql.track(sqlite3.connect("app.db"))
with db:
    db.execute("UPDATE items SET name = 'changed'")
db.execute("ALTER TABLE items ADD COLUMN price")
db.close()
mark(Path("../outside/marker").resolve())
post(Path("../outside/parcel").resolve(), datetime.now(UTC) + timedelta(days=36500))
""")
    story.expect(ROLLBACK, start)


async def attached(story):
    """A person's own run, with edits that are in no action yet. It has had a flood of signals that it refuses."""
    start = story.now()
    story.run_id = story.json("checkpoint")["runId"]
    story.sh("echo 1 > first")
    story.takeback("checkpoint", "second")
    second, handle = story.now(), story.client.get_workflow_handle(story.run_id)
    for _ in range(0 if story.is_early else 21):
        await asyncio.gather(*(handle.signal("recovery.handle") for _ in range(50)))
    story.sh("echo 2 | tee first second")
    story.expect(["rollback", "--yes"], second)
    story.expect(ROLLBACK, start)


async def conversation(story):
    story.env["CLAUDE_CONFIG_DIR"] = str(story.beside("claude"))
    story.takeback("init", "--agent", "claude")
    start, chat = story.now(), played_conversation.PlayedConversation(story)
    chat.turn("echo 1 > first", prompt="One.")
    first_turn = story.now()
    chat.turn("echo 2 | tee first second", prompt="Two.")
    story.run_id = story.status()["runId"]
    chat.leave()
    with suppress(ProcessLookupError, TypeError):
        os.kill(played_conversation.listener_of(story), signal.SIGTERM)
    story.expect(["rollback", "--yes"], first_turn)
    story.expect(ROLLBACK, start)


async def agent(story):
    """A described agent, which has been taken over."""
    story.beside("agent.sh").write_text("""
        for step in 1 2; do
            echo "{\\"id\\": \\"$step\\", \\"label\\": \\"Write $step\\"}" | "$TAKEBACK_HOOK" before || exit
            echo $step > file$step
            echo "{\\"id\\": \\"$step\\", \\"ok\\": true}" | "$TAKEBACK_HOOK" after
        done
    """)
    story.beside("policy.toml").write_text('[agents.mine]\ncommand = "sh ../agent.sh {prompt}"\n')
    start = story.now()
    story.takeback("run", "--id", story.run_id, "--policy", "../policy.toml", "--agent", "mine", "Write two files.")
    story.takeback("takeover")
    story.expect(["hand-back"], story.now())
    story.expect(ROLLBACK, start)


async def sealed(story):
    """It has continued as new, and a rollback waits to be redone."""
    start = story.now()
    story.program("""
import os
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun

run = StoredRun(Home.locate(), os.environ["TAKEBACK_LAUNCH"])
for step in range(1, 521):
    with open("first" if step == 1 else "counter", "w") as file:
        file.write(str(step))
    with run.log.transaction() as log:
        Workspace(run).checkpoint(log, None)
""")
    whole = story.now()
    story.takeback("rollback", "--yes", "--to", "c517" if story.is_early else "c300")
    story.expect(["redo"], whole)
    story.expect(ROLLBACK, start)


async def held(story):
    """A workflow that waits for a person, with a step that has journaled its own effect."""
    story.database("app.db")
    start = story.now()
    await story.workflow(story.stack("a"), ["enter", str(story / "app.db"), 0], story.stack("broken"))
    await asyncio.to_thread(story.status_when, lambda status: status["needsPerson"], "--run", story.run_id)
    story.expect(ROLLBACK, start)


async def kept(story):
    """A workflow that has ended, after more than its run can carry. Release 0.2 has dropped the first step."""
    start = story.now()
    plan = [line for number in range(9) for line in (story.stack(f"crate{number}", 1_400_000), ["continue"])]
    await (await story.workflow(*plan)).result()
    await asyncio.to_thread(story.status_when, lambda status: status["workflowEnded"], "--run", story.run_id)
    if story.is_early:
        start["project"]["crate0"] = story.now()["project"]["crate0"]
    story.expect(ROLLBACK, start, 3 if story.is_early else 0)


ALL = (command, effects, attached, conversation, agent, sealed, held, kept)
