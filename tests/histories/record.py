"""Records the histories that the tests replay: `python tests/histories/record.py NAME...`.

A history that is already here stays as it is, because users have such histories too. Add new ones beside it.
"""

import asyncio
import gzip
import re
import sys
import tempfile
from pathlib import Path

from temporalio.client import Client

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.coding_agents.agent_project import AgentProject
from support.coding_agents.model import Ask, Fault, Shell, Write
from support.harness.project import Project, environment_for
from takeback.worker.embedded import download


def supervised(project):
    project.run("echo x > a; takeback checkpoint half; echo x | tee b c; exit 1", "--retry-safe", expect=1)
    project.takeback("undo", "b")
    project.takeback("retry", expect=1)
    (project / "a").write_text("a person's edit")
    project.takeback("rollback", "--to", "start", "--yes", expect=3)
    project.takeback("redo")
    project.takeback("hand-back", expect=1)
    project.takeback("takeover")
    project.takeback("hand-back", "--all")
    project.takeback("close")


def selectors(project):
    """Recorded with release 0.3, which decided each of these requests otherwise."""
    project.run("echo x > a; takeback checkpoint one; touch b c; takeback checkpoint two; echo x > d")
    project.takeback("undo", "c", "typo")
    (project / "d").write_text("a person's edit")
    project.takeback("undo", expect=3)
    project.takeback("rollback", "--to", "one", "--yes", expect=3)
    project.takeback("rollback", "--to", "two", "--yes", "--force")
    project.takeback("undo", "--action", "a1..a2", expect=1)
    run_id, address = project.status()["runId"], project.json("up")["address"]
    signal = f"$TAKEBACK_TEMPORAL_CLI workflow signal -w {run_id} --address {address} --name recovery.undo"
    project.sh(signal + """ --input '{"action": ["a1"]}'""")
    project.takeback("close")


def attached(project):
    (project / "takeback.toml").write_text('[recovery]\nundo_window = "10s"\n')
    project.takeback("checkpoint")
    project.takeback("track", "../outside")
    (project / "a").touch()
    project.takeback("checkpoint", "second")
    project.takeback("rollback", "--to", "start", "--yes")
    project.status_when(lambda status: status["closed"])


def cancelled(project):
    project.start("echo x > a; sleep 1000", "--retry-safe")
    project.wait_for("a")
    for command in (["takeover"], ["hand-back"], ["undo"], ["resume"], ["cancel", "--rollback"]):
        project.takeback(*command)
    run_id, address = project.status()["runId"], project.json("up")["address"]
    project.sh(f"$TAKEBACK_TEMPORAL_CLI workflow cancel -w {run_id} --address {address}")
    project.status_when(lambda status: status["closed"])


def agent(agent_project):
    agent_project.model("claude", Write("a", "a"), Fault("plan"), Fault("plan"))
    codex = agent_project.model("codex", Fault("server"), Shell("touch b"), "done")
    steps = ['kind = "fallback_model"\nmodel = "small"', 'kind = "wait"\nmax_wait = "1s"', 'kind = "fallback_agent"']
    chain = "".join(f"[[fallback.chain]]\n{step}\n" for step in steps)
    bounds = '[supervision]\nrestart_backoff = "1s"\nmax_duration = "1h"\n[notify]\ncommand = "true"\n[agents.codex]\n'
    agent_project.run_agent("claude", *agent_project.policy(bounds + chain))
    codex.says(Ask("Which?"), Shell("echo > started; sleep 600"), codex.silence)
    agent_project.takeback("message", "More.")
    agent_project.waiting_for("question")
    agent_project.takeback("message", "The first.")
    agent_project.wait_for("started")
    for command in (["takeover"], ["hand-back"], ["undo"], ["resume"], ["cancel", "--rollback"], ["close"]):
        agent_project.takeback(*command)


def effects(project):
    posts = "for name, days in (('soon', 0), ('kept', 9), ('undone', 9)): post(out / name, now() + timedelta(days))"
    prelude = (
        "from datetime import *; from markers import *; out, now = Path('..').resolve(), lambda: datetime.now(UTC)"
    )
    project.takeback(
        "run", "--", "python", "-c", f"{prelude}\nmark(out / 'one'); mark(out / 'final', final=True)\n{posts}"
    )
    project.status_when(lambda status: status["actions"][3]["summary"] == "soon has left")
    project.takeback("undo")
    project.takeback("undo", "--kind", "marker", expect=3)
    for command in ("redo", "takeover", "close"):
        project.takeback(command)


async def record(name, project):
    globals()[name](project)
    client = await Client.connect(project.json("up")["address"])
    history = await client.get_workflow_handle(project.status()["runId"]).fetch_history()
    anonymous = re.sub(r'(?<="identity": ")[^"]*', "someone", history.to_json())
    with open(Path(__file__).with_name(f"{name}.json.gz"), "xb") as file:
        file.write(gzip.compress(anonymous.encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        env = {**environment_for(Path(folder), download.obtain(print)), "LOGNAME": "ada"}
        try:
            for name in sys.argv[1:]:
                project = (AgentProject if name == "agent" else Project)(Path(folder, name), env)
                project.warm = False
                asyncio.run(record(name, project))
        finally:
            Project(Path(folder), env, warm=False).takeback("down")
