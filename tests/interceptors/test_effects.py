"""Effects that a workflow's activities journal themselves."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness.plugin_worker import eventually
from support.workflows.journaling_activities import ACTIVITIES, SOON, JournalingSteps
from takeback.contract.plugin import carryover
from takeback.control.output.next_pass import lines_afterwards, preview_lines
from takeback.control.output.run import show_next
from takeback.control.output.screen import Screen


@pytest.fixture
async def begin(unstarted_worker, project, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(project.home))
    with ThreadPoolExecutor(2) as threads:
        async with unstarted_worker.replayed_afterwards(
            workflows=[JournalingSteps], activities=ACTIVITIES, activity_executor=threads
        ):
            yield lambda *plan: unstarted_worker.begin("JournalingSteps", str(project.path), plan)


def there(project):
    return sorted(path.name for path in project.path.iterdir() if path.name != "log")


def log(project):
    return (project / "log").read_text().splitlines()


async def test_a_step_is_taken_back_by_what_it_journaled_and_then_runs_again(begin, project):
    run = await begin("pooled: mark a", "threaded: mark b, hold c", "plain: mark d, fail go")
    actions = (await run.held())["actions"]
    assert [(a["kind"], a["reversible"]) for a in actions] == [("marker", True), ("activity", True), ("marker", True)]
    assert actions[1]["summary"] == "made b; holds c"
    shown = await asyncio.to_thread(project.json, "diff", "--run", run.id)
    assert [effect["lines"] for effect in shown["effects"]] == [["+marked"], ["+marked", "holds c"], ["+marked"]]
    preview = await asyncio.to_thread(project.json, "rollback", "--dry-run", "--run", run.id)
    assert [action["effects"] for action in preview["actions"]] == [
        ["remove d"],
        ["withdraw c", "remove b"],
        ["remove a"],
    ]

    assert (await run.do("rollback"))["reverted"] == ["a3", "a2", "a1"] and there(project) == []
    (project / "go").touch()
    await run.send("retry", force=True, reason="It is there now.")
    await run.result()
    await run.do("close")
    await eventually(lambda: (project / "a.forgotten").exists())
    assert [name for name in there(project) if "." not in name] == ["a", "b", "c", "d", "go"]
    assert (project / "c").read_text() == "left\n"


async def test_what_is_held_back_leaves_after_the_workflows_end_and_one_kind_can_be_undone_alone(begin, project):
    run = await begin("plain: post a", "plain: mark b, hold c")
    await run.result()
    await run.when(lambda status: status["actions"][0]["summary"] == "a has left")
    outcome = await run.do("undo", kind="parcel")
    assert (outcome["reverted"], outcome["failed"]) == (["a2.1"], ["a1"]) and there(project) == ["a", "b"]
    assert "a2" in (await run.do("rollback"))["reverted"] and there(project) == ["a"]
    await run.do("close")
    assert not (project / "c").exists()


async def test_declarations_come_first_and_a_step_that_is_stuck_in_part_is_not_run_again(begin, project):
    plan = ("plain: mark a, final b", "declared: mark c, final d", "final: mark e", "plain: final f", "plain: fail go")
    run = await begin(*plan)
    await run.held()
    (project / "c").write_text("a person's")
    await run.do("rollback")
    problems = [action["problem"] for action in (await run.status())["actions"]]
    assert problems[:4] == [
        "made b: It is irreversible: it is final. Its other effects were reverted.",
        "made c: someone has changed it",
        "It is irreversible.",
        "It is irreversible: it is final.",
    ]
    assert (await run.do("rollback", force=True))["reverted"] == ["a2"]
    assert there(project) == ["b", "d", "e", "f"] and log(project).count("note compensated") == 1

    (project / "go").touch()
    await run.send("retry", force=True, reason="It is there now.")
    await run.result()
    assert [log(project).count(step.partition(": ")[2]) for step in plan[:4]] == [1, 2, 1, 1]


async def test_the_code_does_not_go_on_over_a_step_that_was_undone_in_part(begin, project, capsys):
    run = await begin("plain: mark a, final b", "wait: ")
    await run.when(lambda status: status["actions"] and status["actions"][0]["outcome"] == "ok")
    assert "Its kinds are: marker." in (await run.refusal("undo", kind="markr")).reason
    assert (await run.do("rollback"))["failed"] == ["a1"]
    assert "a1 was undone only in part" in (await run.refusal("resume")).reason
    status = await run.status()
    show_next(Screen(as_json=False), status, "")
    suggested = capsys.readouterr().out
    assert "takeback takeover" in suggested and "takeback resume" not in suggested
    for lines in (preview_lines(status), lines_afterwards(status)):
        assert lines[0].startswith("Counts as done") and lines[1].startswith("  a1 ")
    await run.hand_back()
    status = await run.status()
    assert status["agent"]["status"] == "running" and not status["countsAsDone"]["count"]


async def test_a_step_that_has_landed_after_its_revert_is_not_run_again_unforced(begin, project):
    run = await begin("plain: mark a", "late: final b")
    await run.held()
    assert (await run.do("rollback"))["failed"] == ["a2"]
    (project / "go").touch()
    await run.when(lambda status: status["onlyWithForce"] == ["resume", "retry"])
    objection = (await run.operator.rehearse(run.id, "retry", {}))["objection"]
    assert objection["reason"].startswith("a2 may have taken effect after its revert")


async def test_a_step_that_counts_as_done_goes_on_saying_what_was_taken_back(begin, project):
    run = await begin("plain: mark a", "undeclared: mark b", "wait: ")
    await run.when(lambda status: [action["outcome"] for action in status["actions"]] == ["ok", "ok"])
    assert (await run.do("rollback"))["failed"] == ["a2"]
    await run.hand_back()

    def step(status):
        return next(action for action in status["actions"] if action["id"] == "a2")

    said = step(await run.when(lambda status: step(status)["status"] == "done"))["problem"]
    assert said == "What it journaled was taken back. A person handed it back as handled, so it counts as done."
    (project / "b").write_text("made again by hand")
    outcome = await run.do("rollback")
    assert "a2" not in outcome["reverted"] and there(project) == ["b"]
    left = step(await run.status())
    assert left["status"] == "stuck" and "What it journaled is taken back" in left["problem"]


async def test_the_rollback_that_wakes_a_terminated_run_comes_before_what_has_fallen_due(begin, project):
    run = await begin("plain: soon a", "wait: ")
    await run.when(lambda status: status["actions"] and status["actions"][0]["outcome"] == "ok")
    await run.handle.terminate()
    due = time.time() + SOON.total_seconds()
    await eventually(lambda: time.time() > due)
    left_before = (project / "a").exists()  # Only on a machine that stood still for the whole hold.
    assert (await run.do("rollback"))["failed"] == ["a1"] * left_before and (project / "a").exists() == left_before


async def test_closing_reaches_the_steps_that_the_run_has_shelved_and_no_other_runs(begin, project, monkeypatch):
    monkeypatch.setattr(carryover, "ACTIONS_CARRIED", 1)
    other = await begin("plain: mark other")
    run = await begin("plain: mark a", "continue", "plain: mark b", "continue", "plain: note c")
    await asyncio.gather(other.result(), run.result())
    assert [action["id"] for action in (await run.status())["actions"]] == ["a3"]
    closed = set(project.home.glob("store/steps/*/closed"))
    await run.do("close")
    await eventually(lambda: len(set(project.home.glob("store/steps/*/closed")) - closed) == 2)
    assert sorted(path.stem for path in project.path.glob("*.forgotten")) == ["a", "b"]


async def test_a_step_that_is_not_declared_stays_stuck_and_only_force_runs_it_again(begin, project):
    run = await begin("undeclared: mark a, hold b", "plain: note c", "undeclared: mark d, fail go")
    await run.held()
    assert (await run.do("undo", kind="parcel"))["failed"] == []
    outcome = await run.do("rollback")
    assert (outcome["reverted"], outcome["failed"], there(project)) == (["a2"], ["a3", "a1"], [])
    assert (await run.refusal("rollback", force=True)).code == "nothing_to_do"
    assert "force the retry, which runs a1, a3 again" in (await run.refusal("retry")).reason

    (project / "go").touch()
    await run.send("retry", force=True, reason="They did nothing else.")
    await run.result()
    status = await run.status()
    assert there(project) == ["a", "d", "go"] and log(project).count("mark a, hold b") == 2
    assert [a["id"] for a in status["actions"] if a["status"] == "stuck"] == ["a1", "a3"] and not status["openItems"]
