"""Which timers and messages code that starts again gets, and how much of each wait is left."""

import pytest

from takeback.contract.model.requests import Request
from takeback.contract.model.state import Setup
from takeback.contract.plugin import next_pass, rewinding, step_matching, timer_matching
from takeback.contract.plugin.declared_steps import RecoverableOptions
from takeback.contract.plugin.step_log import HandlerMessage, HistoryStart, StepLog, StepRecord, Timer, TraceEntry
from takeback.contract.run import Run

STATE = Run.start(Setup(run_id="r", key="k", label="r", in_workflow=True), "2027-01-01T00:00:00+00:00").state


class Pass:
    """Writes a step log as a workflow's first pass would."""

    def __init__(self, revision=2):
        self.log = StepLog(rules=RecoverableOptions(revision=revision))
        self.log.trace.append(TraceEntry("leg", leg=HistoryStart("W", "q", [], 1)))

    def timer(self, seconds, fires=True):
        id = f"t{len(self.log.trace)}"
        self.log.trace.append(TraceEntry("timer", id, timer=Timer(seconds, due=seconds)))
        return self.fire(id) if fires else id

    def fire(self, id):
        self.log.trace.append(TraceEntry("fired", id))

    def call(self, owner=0, answered=True, **fields):
        id = f"a{len(self.log.records) + 1}"
        fields = {"dispatched": True, "completed": answered, "undone": True, **fields}
        self.log.records[id] = StepRecord(id, "charge", "activity", "Charge", id, {"what": '"a"'}, owner, **fields)
        self.log.trace += [TraceEntry("call", id, owner), *[TraceEntry("answer", id, owner)] * answered]
        self.log.false_ground.append(id)

    def message(self, name="say", args=("1",), checkpoint=0, finished=True, **fields):
        number = self.log.messages_seen = self.log.messages_seen + 1
        message = HandlerMessage(number, name, list(args), checkpoint=checkpoint, finished=finished, **fields)
        self.log.messages[number] = message
        self.log.trace.append(TraceEntry("message", owner=number))
        return number

    def roll_back(self, checkpoint=0):
        self.log.rolled_back += rewinding.passed_by_rollback(self.log, checkpoint, self.log.messages_seen)

    def preview(self, *replay):
        return next_pass.preview(STATE, self.log, Request(replay=list(replay)))

    def left(self, seconds, now=1000):
        earlier = timer_matching.take(self.log, 0, seconds)
        return timer_matching.left_of(earlier.timer, seconds, now) if earlier else seconds


@pytest.mark.parametrize(
    ("earlier", "asked", "left"),
    [
        pytest.param(Timer(30, due=30), 30, 0, id="elapsed"),
        pytest.param(Timer(300, due=300), 300, 200, id="running"),
        pytest.param(Timer(300, due=300), 200, 200, id="to a fixed date"),
        pytest.param(Timer(30, due=30), 50, 20, id="longer now"),
        pytest.param(Timer(30, due=30, left=25), 30, 25, id="stopped"),
    ],
)
def test_only_time_that_was_waited_is_taken_off(earlier, asked, left):
    assert timer_matching.left_of(earlier, asked, now=100) == left


def test_a_timer_of_quite_another_length_or_in_another_place_is_a_new_one():
    first = Pass()
    first.timer(10), first.call(), first.timer(100)
    rewinding.rewind(first.log)
    assert [first.left(seconds) for seconds in (500, 90, 12, 100, 100)] == [500, 90, 2, 0, 100]


@pytest.mark.parametrize(("step_ended_first", "left"), [(True, 0), (False, 10)])
def test_a_steps_time_limit_runs_in_full_and_a_longer_sleep_beside_it_does_not(step_ended_first, left):
    first = Pass()
    id = first.timer(10, fires=False)
    first.call(answered=step_ended_first)
    first.fire(id)
    rewinding.rewind(first.log)
    assert first.left(10) == left


@pytest.mark.parametrize(("name", "args", "left"), [("say", "1", 0), ("other", "2", 0), ("say", "2", 10)])
def test_only_a_new_request_in_the_place_of_a_dropped_one_waits_again(name, args, left):
    first = Pass()
    first.message(), first.timer(10), first.call(), first.roll_back()
    rewinding.rewind(first.log)
    timer_matching.take_new_message(first.log, name, [args])
    assert first.left(10) == left


def test_a_rollback_drops_what_came_after_its_checkpoint_but_for_what_somebody_still_waits_for():
    first = Pass()
    first.message("before", checkpoint=0)
    first.message("after", checkpoint=1)
    first.message("unfinished", checkpoint=2, finished=False)
    first.message("refused", checkpoint=2, update_id="u1", failed=True)
    first.message("open update", checkpoint=2, finished=False, update_id="u2")
    first.call(first.message("with a failed step", checkpoint=2, finished=False), answered=False, held=True)
    first.roll_back(checkpoint=1)
    first.message("since", checkpoint=2)

    def names(key, *replay):
        return [each["name"] for each in first.preview(*replay)[key]["signals"]]

    assert names("dropped") == ["after", "unfinished"]
    assert names("deliveredAgain") == ["open update", "with a failed step", "since"]
    assert (names("dropped", "m3"), names("dropped", "signals")) == (["after"], [])
    assert "refused" not in names("deliveredAgain", "signals")


def test_a_signal_that_is_asked_for_shows_as_delivered_again_though_it_came_before_the_first_undone_step():
    first = Pass()
    first.message("before", checkpoint=0), first.message("approve", checkpoint=1), first.call()
    first.roll_back(checkpoint=1)
    assert first.preview()["deliveredAgain"]["signals"] == []
    assert [each["name"] for each in first.preview("m2")["deliveredAgain"]["signals"]] == ["approve"]


def test_a_replay_must_name_what_would_be_dropped():
    first = Pass()
    assert next_pass.check_replay(STATE, first.log, Request(replay=["signals"])).code == "nothing_to_do"
    first.message(), first.call(), first.roll_back()
    assert next_pass.check_replay(STATE, first.log, Request(replay=["m1", "timers"])) is None
    assert "m7 is no signal" in next_pass.check_replay(STATE, first.log, Request(replay=["m7"])).reason


def test_a_result_that_a_person_gave_for_a_dropped_signal_does_not_answer_another():
    first = Pass()
    first.message(), first.call(answered=False, held=True, verdict="done", error="e"), first.roll_back()
    rewinding.rewind(first.log)
    assert step_matching.match(first.log, 0, "charge", {"what": '"b"'}).verdict == "differs"


def test_a_run_that_0_3_began_names_the_signal_that_it_drops():
    first = Pass(revision=1)
    first.message(checkpoint=None), first.call(first.message("order", checkpoint=None)), first.roll_back()
    assert [each.name for each in rewinding.rewind(first.log)[1]] == ["order"]
    assert [(entry.kind, entry.owner) for entry in first.log.script] == [("message", 1)]


def test_a_loop_that_changes_nothing_carries_no_timers_to_its_next_history():
    first = Pass()
    first.timer(10), first.call(changes=False)
    timer_matching.forget_unreachable(first.log)
    assert [entry.kind for entry in first.log.trace] == ["leg", "call", "answer"]
