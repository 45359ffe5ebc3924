"""One run that touches files, two databases, an API, mail, the cloud and a command, and one rollback."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness.plugin_worker import eventually
from support.harness.project import until
from support.paths import TESTS
from support.servers.aws import isolate, new_name
from support.servers.postgres import database, postgres  # noqa: F401
from support.workflows import all_effects
from takeback import RecoveryPlugin
from takeback.control.cli.demo.services import DATABASE, DemoServices


class Outside:
    """It looks at the real servers, never at the journal."""

    def __init__(self, world, database, folder):  # noqa: F811
        self.world, self._database, self._bucket, self._folder = world, database, new_name(), folder / "made"
        database.sql(
            "CREATE TABLE customers (id serial PRIMARY KEY, name text); INSERT INTO customers VALUES (1, 'Ada')"
        )
        own = {"DATABASE_URL": database.url, "SQLITE_FILE": folder / DATABASE, "BUCKET": self._bucket}
        self.env = {
            **world.environment,
            **{name: str(value) for name, value in own.items()},
            "FOLDER": str(self._folder),
        }
        self._before = self._dumps()

    def _dumps(self):
        return self._database.dump(), self.world.dump()

    def check_done(self):
        assert all(now != before for now, before in zip(self._dumps(), self._before, strict=True))
        assert self.world.charges == {"ch_1": "paid"} and self._bucket in self.world.buckets() and self._folder.exists()

    def check_taken_back(self):
        assert self._dumps() == self._before and self.world.inbox == ["Sent"]
        assert self.world.charges == {"ch_1": "refunded"} and self.world.refunds == 1
        assert self._bucket not in self.world.buckets() and not self._folder.exists()


@pytest.fixture
def outside(tmp_path, database, monkeypatch):  # noqa: F811
    isolate(monkeypatch, tmp_path)
    (tmp_path / "project").mkdir(exist_ok=True)
    with DemoServices(tmp_path / "project") as world:
        world.open()
        yield Outside(world, database, tmp_path / "project")


@pytest.mark.long
def test_killing_the_worker_between_any_two_compensations_changes_nothing(outside, lone_project):
    project, wires = lone_project, lone_project.beside("wires")
    wires.mkdir()
    (project / "README.md").write_text("as it was\n")
    env = {**outside.env, "PYTHONPATH": os.pathsep.join([project.env["PYTHONPATH"], str(TESTS)])}
    project.takeback(
        "run",
        "--policy",
        outside.world.policy,
        "--",
        sys.executable,
        "-m",
        "support.workflows.all_effects",
        wires,
        env=env,
    )
    until(lambda: outside.world.inbox)
    outside.check_done()

    result = project.json("rollback", "--yes", expect=3)
    assert len(list(wires.iterdir())) == 8
    labels = {action["id"]: action["label"] for action in project.json("log")["actions"]}
    assert [labels[id] for id in result["failed"]] == ["Mail ann@b.test: Sent"]
    assert len(result["reverted"]) == len(labels) - 1 and "It was sent at" in result["problems"][0]["problem"]
    project.takeback("close")
    outside.check_taken_back()
    assert (project / "README.md").read_text() == "as it was\n"


@pytest.mark.long
@pytest.mark.parametrize("has_store", [False, True])
async def test_every_kind_works_in_a_workflows_activities(outside, unstarted_worker, project, monkeypatch, has_store):
    for name, value in {**outside.env, "TAKEBACK_HOME": str(project.home)}.items():
        monkeypatch.setenv(name, value)
    plugin = RecoveryPlugin(policy=outside.world.policy, store=project.beside("store") if has_store else None)
    with ThreadPoolExecutor(1) as threads:
        async with unstarted_worker.worker(
            plugin, [all_effects.Club], activities=[all_effects.do_part], activity_executor=threads
        ):
            run = await unstarted_worker.begin("Club")
            await run.result()
            await eventually(lambda: outside.world.inbox)
            await asyncio.to_thread(outside.check_done)
            kinds = [action["kind"] for action in (await run.status())["actions"]]
            assert kinds == ["sql", "sql", "http", "mail", "mail", "cloud", "command"]

            preview = await asyncio.to_thread(project.json, "rollback", "--dry-run", "--run", run.id, expect=3)
            assert [action["id"] for action in preview["actions"] if action["stuck"]] == ["a5"]
            assert (await run.do("rollback"))["failed"] == ["a5"]
            await run.do("close")
    await asyncio.to_thread(outside.check_taken_back)
