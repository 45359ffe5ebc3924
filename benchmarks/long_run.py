"""One run of 100,000 actions with no checkpoint: what it takes of Temporal's limits, and going back through it."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from measure import Figure, scaled, seconds
from startup import TAKEBACK, Project, project_with_server

from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.chunks import file_entry
from takeback.store.snapshots.trees import Change, Snapshot, encode_tree

ACTIONS, MEASURED = 100_000, 600
RUN_ID = "long"
MOST_EVENTS, MOST_BYTES, LARGEST_PAYLOAD = 51_200, 50 << 20, 2 << 20


class Agent:
    """The run's command. Its first action makes `first`, and each of the others changes `counter`."""

    def __init__(self, worker: psutil.Process) -> None:
        self._run, self._worker = StoredRun(Home.locate(), os.environ["TAKEBACK_LAUNCH"]), worker
        self._workspace, self._steps = Workspace(self._run), 0

    def work(self, steps: int) -> tuple[float, float]:
        """It ends an action after each edit, as a hook does. Returns a step's CPU time, here and in the worker."""
        self._wait_for_run()
        own, workers = time.process_time(), sum(self._worker.cpu_times()[:2])
        for _ in range(steps):
            Path("counter" if self._steps else "first").write_text(str(self._steps))
            self._steps += 1
            with self._run.log.transaction() as log:
                self._workspace.record_changes(log)
                self._workspace.begin_action(log, f"Step {self._steps + 1}")
        self._wait_for_run()
        return (time.process_time() - own) / steps, (sum(self._worker.cpu_times()[:2]) - workers) / steps

    def hurry(self, steps: int) -> None:
        """The same records, without the scan and the syncs of each, which would only take time."""
        root = self._workspace.path
        for start in range(0, steps, 500):
            with self._run.log.transaction() as log, Blobs(self._run.home) as blobs:
                assert log.state.snapshot
                snapshot, changesets = Snapshot.load(blobs, log.state.snapshot), []
                folder = snapshot.roots[root]
                assert folder
                tree, ref = snapshot.children(folder), log.state.snapshot
                for step in range(self._steps, self._steps + min(500, steps - start)):
                    old, before = tree[b"counter"], ref
                    tree[b"counter"] = file_entry([str(step).encode()], old.mode, blobs.put)
                    ref = Snapshot(blobs, {root: folder._replace(ref=blobs.put(encode_tree(tree)))}).save()
                    changesets.append(Changeset(blobs, {f"{root}/counter": Change(old, tree[b"counter"])}, before, ref))
                effects = [self._workspace.effect_of(changeset) for changeset in changesets]
                blobs.commit()
                log.state.snapshot, log.durable = ref, False
                for effect in effects:
                    self._steps += 1
                    log.end_action("ok", effect)
                    log.begin_action(f"Step {self._steps + 1}", "files")
                    log.commit()
                Path("counter").write_text(str(self._steps - 1))

    def _wait_for_run(self) -> None:
        def actions_known() -> int:
            status = subprocess.run([TAKEBACK, "status", "--json"], capture_output=True, check=False).stdout
            answer = json.loads(status)
            assert answer.get("code") in (None, "no_worker"), answer  # A busy worker may be late with its answer.
            return int(answer.get("actionCount", 0))

        while actions_known() <= self._steps:
            time.sleep(10 if self._steps > MEASURED else 1)


def work(actions: int, worker: psutil.Process, report: Path) -> None:
    agent, measured = Agent(worker), min(MEASURED, actions // 3)
    first = agent.work(measured)
    agent.hurry(actions - 2 * measured)
    report.write_text(json.dumps([first, agent.work(measured)]))


async def largest(address: str) -> tuple[int, int, int]:
    """Over all the run's histories: the most events, the most bytes, and the largest event with its payloads."""
    from temporalio.client import Client

    client, run_id, sizes = await Client.connect(address), None, []
    while run_id != "":
        events = (await client.get_workflow_handle(RUN_ID, run_id=run_id).fetch_history()).events
        each = [event.ByteSize() for event in events]
        sizes.append((len(events), sum(each), max(each)))
        run_id = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    events, size, payload = map(max, zip(*sizes, strict=True))
    return events, size, payload


def run(scratch: Path, size: float = 1.0) -> None:
    actions = scaled(ACTIONS, size, 1000)
    with project_with_server(scratch) as project:
        report, worker = scratch / "marks.json", str(project.services["pids"]["worker"])
        command = (sys.executable, os.path.abspath(__file__), str(actions), worker, str(report))
        recording = seconds(lambda: project.call(TAKEBACK, "run", "--id", RUN_ID, "--", *command))
        for whose, first, last in zip(("agent", "worker"), *json.loads(report.read_text()), strict=True):
            Figure(
                f"the {whose}'s CPU for a step, at the end of {actions:,}, beside the start", last, first, 1.5
            ).show()
        _go_back(project, actions, recording)
        events, size, payload = asyncio.run(largest(project.services["address"]))
        Figure("events in its longest history, beside Temporal's limit", events, MOST_EVENTS, 0.2, "").show()
        Figure("its largest history, beside the limit", size, MOST_BYTES, 0.2, "bytes").show()
        Figure("its largest payload, beside the limit", payload, LARGEST_PAYLOAD, 0.5, "bytes").show()


def _go_back(project: Project, actions: int, recording: float) -> None:
    newest = seconds(lambda: project.call(TAKEBACK, "undo"))
    first = seconds(lambda: project.call(TAKEBACK, "undo", "--action", "a1"))
    assert [path.name for path in project.path.iterdir()] == ["counter"]
    Figure("undoing its first action, beside its last", first, newest, None).show()
    worker = psutil.Process(project.services["pids"]["worker"])
    cpu = sum(worker.cpu_times()[:2])
    outcome: dict[str, int] = {}
    rollback = seconds(lambda: outcome.update(json.loads(project.call(TAKEBACK, "rollback", "--yes", "--json"))))
    assert outcome["revertedCount"] >= actions - 2, outcome["revertedCount"]
    assert not list(project.path.iterdir())
    Figure("rolling all of it back, beside recording it", rollback, recording, None).show()
    Figure("the worker's CPU for that, beside its time", sum(worker.cpu_times()[:2]) - cpu, rollback, None).show()


if __name__ == "__main__":
    work(int(sys.argv[1]), psutil.Process(int(sys.argv[2])), Path(sys.argv[3]))
