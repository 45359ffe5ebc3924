"""The rules by which a run keeps its agent going, on a pure `Run`."""

import json
import random

import pytest

from support.in_process.agent_run import A_PAID, FORGETFUL, A, AgentRun, B
from support.in_process.pure_run import PureRun
from takeback.contract import names
from takeback.contract.model.base import Refusal, RunFailure
from takeback.contract.model.orders import Resume, RetryStep
from takeback.contract.model.reports import Exited, Launched, LaunchTrouble, OrderFailed, Precheck, Replied
from takeback.contract.model.state import RunState
from takeback.contract.policy.settings import FallbackStep
from takeback.contract.run import Run
from takeback.contract.views.overview import overview_of


def test_polling_doubles_to_its_ceiling_never_fails_and_starts_over_after_progress():
    agent = AgentRun()
    assert [agent.meets("limit").sleeps() for _ in range(8)] == [1, 2, 4, 8, 16, 30, 30, 30]
    assert agent.prompt(reply=True).meets("limit").sleeps() == 1
    assert agent.meets("limit", reset_in=5 * 3600).sleeps() == 300
    assert agent.state.failure is None


def test_max_wait_bounds_the_polls_together_and_then_the_next_step_follows():
    agent = AgentRun(FallbackStep("wait", max_wait=600), FallbackStep("fallback_agent"))
    assert [agent.meets("limit").sleeps() for _ in range(4)] == [1, 2, 4, 3]
    assert (agent.target, agent.plans[-1].conversation) == (B, None)


def test_a_wait_is_for_the_target_that_comes_back_first_which_gets_its_own_conversation_again():
    agent = AgentRun(FallbackStep("fallback_agent"), FallbackStep("wait"))
    agent.prompt(reply=True).meets("limit", reset_in=3600)
    assert agent.meets("limit", reset_in=9000).sleeps() == 60
    assert (agent.target, agent.plans[-1].conversation) == (A, "talk-1")


def test_a_conversation_that_missed_the_latest_work_is_not_resumed():
    agent = AgentRun(FallbackStep("fallback_agent"))
    agent.prompt(reply=True).meets("limit")
    agent.prompt(reply=True).act()
    agent.meets("limit")
    assert (agent.target, agent.plans[-1].conversation, agent.plans[-1].progress) == (A, None, ["Step a1"])


def test_a_fallback_that_cannot_be_used_does_not_turn_a_limit_into_a_failure():
    agent = AgentRun(FallbackStep("fallback_agent"))
    agent.meets("limit", reset_in=600).meets("login")
    assert agent.state.failure is None and agent.sleeps() == 10 and agent.target == A


@pytest.mark.parametrize("troubles", [["startup"], ["crash"] * 3])
def test_a_fallback_that_never_answers_is_passed_over(troubles):
    agent = AgentRun(FallbackStep("fallback_provider"), FallbackStep("wait"))
    agent.prompt(reply=True).meets("limit", reset_in=3600)
    for trouble in troubles:
        assert agent.target == A_PAID
        agent.meets(trouble).sleeps()
    assert agent.target == A and agent.state.failure is None
    assert agent.meets("startup").state.failure is not None


@pytest.mark.parametrize("answer", ["No, keep it.", None])
def test_a_question_that_outlasted_the_run_gets_its_answer_first_or_word_that_there_is_none(answer):
    agent = AgentRun(max_duration=60)
    agent.prompt(reply=True).meets("question").sleeps()
    if answer:
        agent.ask("message", text=answer)
    agent.ask("retry")
    plan = agent.plans[-1]
    assert plan.message == answer and any("Nobody has answered" in note for note in plan.notes) == (answer is None)


def test_ask_user_asks_again_when_it_is_the_last_step():
    agent = AgentRun(FallbackStep("ask_user"))
    for _ in range(2):
        assert agent.meets("limit").status["needsPerson"] and agent.run.wakes_at is None
        assert agent.ask("resume") == "ok"


def test_crashes_that_differ_only_in_ids_are_identical():
    agent = AgentRun()
    for number in range(2):
        agent.meets("crash", message=f"request req_a{number}f failed").sleeps()
    assert "3 times in a row" in agent.meets("crash", message="request 77 failed").state.failure.message


def test_an_agent_that_cannot_resume_is_not_restarted_after_a_crash():
    agent = AgentRun(targets=[FORGETFUL]).meets("crash")
    assert (agent.state.failure.retry, agent.state.launch) == ("unsafe", 1)


@pytest.mark.parametrize("command", ["rollback", "cancel"])
def test_nothing_starts_by_itself_after_a_person_has_stopped_a_waiting_run(command):
    agent = AgentRun().meets("limit")
    assert agent.ask(command) == "ok"
    assert (agent.state.agent, agent.run.wakes_at, agent.status["wait"]) == ("stopped", None, None)


def test_a_fresh_retry_drops_the_conversation_and_has_one_try_beyond_the_limit():
    run = AgentRun(max_identical_crashes=1).prompt(reply=True)
    run.act()
    assert not run.status["canRetryFresh"]
    for _ in range(run.state.setup.recovery.max_retries):
        run.meets("crash").ask("retry")
        assert run.plans[-1].conversation == "talk-1"
    run.meets("crash")
    assert run.ask("retry") == "retries_exhausted" and run.status["canRetryFresh"]

    run.ask("retry", fresh=True)
    assert run.plans[-1].conversation is None and len(run.plans[-1].progress) == 1

    run.meets("crash")
    assert run.ask("retry", fresh=True) == "retries_exhausted" and not run.status["canRetryFresh"]


@pytest.mark.parametrize("targets", [(), (FORGETFUL,)])
def test_a_fresh_retry_is_refused_where_no_conversation_is_resumed(targets):
    run = AgentRun(targets=targets).meets("crash")
    assert run.ask("retry", fresh=True) == "no_conversation" and not run.status["canRetryFresh"]


def test_a_takeover_suspends_a_wait():
    agent = AgentRun().meets("limit", reset_in=600)
    agent.ask("takeover")
    assert (agent.state.agent, agent.run.wakes_at) == ("held", None)
    agent.ask("hand_back")
    assert agent.state.agent == "waiting" and agent.sleeps() == 10 and agent.state.launch == 2


def test_max_duration_also_ends_a_wait_and_a_retry_has_the_whole_time_again():
    agent = AgentRun(max_duration=3600).meets("question")
    assert agent.sleeps() == 60 and "max_duration" in agent.state.failure.message
    assert agent.ask("retry") == "ok" and agent.sleeps() == 60


def test_a_launch_waits_for_a_workspace_that_another_run_has_taken():
    agent = AgentRun().meets("limit")
    agent.clock = agent.run.wakes_at
    agent.take(agent.run.wake(agent.now()))
    busy = Precheck(blocker=Refusal(code="workspace_busy", reason="Run other is working there."))
    agent.take(agent.run.decide(agent.state.follow_up, busy, agent.now()))
    assert (agent.status["wait"]["reason"], agent.state.launch, agent.state.refusals) == ("workspace", 1, [])
    agent.sleeps()
    assert agent.state.launch == 2


def test_news_of_an_older_launch_touches_nothing():
    agent = AgentRun()
    agent.ask("cancel")
    agent.ask("retry")
    before = agent.status
    for late in (Launched(launch=1, conversation="stale"), Replied(launch=1), Exited(launch=1, how="finished")):
        agent.report(late)
    assert {**agent.status, "version": 0} == {**before, "version": 0}


def test_messages_are_checked_and_bounded():
    agent = AgentRun().prompt()
    assert [agent.ask("message", **fields) for fields in ({}, {"text": " \n"}, {"text": 3})] == ["malformed"] * 3
    assert agent.ask("message", text="x" * 100_001) == "queue_full"
    assert {agent.ask("message", text="more") for _ in range(50)} == {"ok"}
    assert agent.ask("message", text="more") == "queue_full"
    assert agent.meets("question").ask("message", text="the answer") == "ok"
    assert agent.plans[-1].message == "the answer"
    assert PureRun().ask("message", text="hello") == "no_conversation"


def test_an_answer_is_taken_only_while_the_question_that_it_names_is_open():
    agent = AgentRun().meets("question", message="Delete the backups?")
    first = agent.status["question"]
    assert first["text"] == "Delete the backups?"
    assert agent.ask("message", text="Then tidy up", ifQuestion="none") == "stale_question"
    assert agent.ask("message", text="No", by="dana", ifQuestion=first["id"]) == "ok"
    for moment in ("starting", "working", "asking again"):
        if moment == "working":
            agent.prompt(reply=True)
        if moment == "asking again":
            agent.meets("question", message="Delete the backups?")
        for command, fields in (("message", {"text": "Yes"}), ("resume", {})):
            assert agent.ask(command, ifQuestion=first["id"], **fields) == "stale_question", moment
    assert agent.reply.reason == "dana has already answered that question. The agent now asks: Delete the backups?"
    assert (agent.sent, agent.status["messages"]) == (["No"], [])
    without_the_runs_id = agent.status["question"]["id"].removeprefix("r:")
    assert agent.ask("message", text="Yes", ifQuestion=without_the_runs_id) == "ok"
    assert agent.prompt().sent == ["No", "Yes"]


@pytest.mark.parametrize("interruption", ["cancel", "rollback", "takeover"])
def test_a_question_outlasts_an_interruption_and_takes_one_answer(interruption):
    agent = AgentRun().prompt(reply=True)
    agent.act()
    question = agent.meets("question").status["question"]
    assert (agent.ask(interruption), agent.status["question"]) == ("ok", question)
    answers = [agent.ask("message", text=text, ifQuestion=question["id"]) for text in ("Tea", "Coffee")]
    assert answers == ["ok", "stale_question"]


def test_a_question_that_was_passed_over_takes_no_answer_and_loses_no_message():
    agent = AgentRun().meets("question")
    question = agent.status["question"]["id"]
    agent.ask("resume")
    assert agent.ask("message", text="Late", ifQuestion=question) == "stale_question"
    assert agent.ask("message", text="Next", ifQuestion="none") == "ok"
    assert [message["text"] for message in agent.prompt().status["messages"]] == ["Next"]


def test_the_policys_question_is_named_like_the_agents_also_in_a_state_of_an_earlier_release():
    agent = AgentRun(FallbackStep("ask_user"), FallbackStep("ask_user")).meets("limit")
    agent.state.care.question = None
    first = agent.status["question"]["id"]
    assert agent.ask("resume", ifQuestion=first) == "ok"
    assert agent.meets("limit").ask("resume", ifQuestion=first) == "stale_question"


def test_a_request_is_taken_only_while_the_failure_or_takeover_that_it_names_is_open():
    driver = PureRun(retry_safe=True).launched()
    driver.exit("safe")
    first = driver.status["failureId"]
    assert first == overview_of(driver.run, {})["card"]["id"]
    assert [driver.ask("retry", ifFailure=first) for _ in range(2)] == ["ok", "in_progress"]
    driver.exit("safe")
    assert {driver.ask(command, ifFailure=first) for command in ("retry", "takeover", "cancel")} == {"stale_failure"}
    assert driver.ask("retry", ifFailure=driver.status["failureId"]) == "ok"
    driver.exit()
    driver.ask("takeover", by="dana")
    danas = driver.status["failureId"]
    assert [driver.ask("hand_back", ifFailure=danas), driver.ask("takeover", by="sam")] == ["ok", "ok"]
    assert driver.ask("hand_back", ifFailure=danas) == "stale_failure"


def test_each_request_is_listed_once_with_who_made_it_and_why():
    agent = AgentRun().prompt(reply=True)
    agent.act()
    agent.act()
    commands = ["checkpoint", "message", "takeover", "hand_back", "undo", "redo", "resume", "cancel", "retry"]
    commands += ["rollback", "close"]
    own_fields = {"message": {"text": "Go on"}, "undo": {"action": "a2"}, "rollback": {"to": "start"}}
    for number, command in enumerate(commands):
        assert agent.ask(command, by=f"person {number}", reason=command, **own_fields.get(command, {})) == "ok", command
    listed = overview_of(agent.run, {})["timeline"]["requests"]
    expected = [(names.spelling(command), f"person {number}", command) for number, command in enumerate(commands)]
    assert [(each["command"], each["by"], each["reason"]) for each in listed] == expected
    assert agent.status["requests"] == listed[-10:]


def test_no_order_event_or_status_repeats_a_secret_in_a_message():
    agent = AgentRun().meets("question")
    agent.ask("message", text="Log in\nwith password=hunter2")
    plan = agent.plans[-1]
    assert (plan.message, plan.message_in_queue) == ("Log in with password=[redacted]", agent.state.care.messages[0].id)
    assert "hunter2" not in json.dumps([plan.wire(), agent.status, [event.public() for event in agent.state.events]])


def test_a_stored_message_counts_at_its_whole_length_and_its_reference_is_no_path():
    agent = AgentRun().prompt()
    stored = {"ref": "0" * 32, "length": 60_000}
    assert [agent.ask("message", text="Long…", stored=stored) for _ in range(2)] == ["ok", "queue_full"]
    assert agent.ask("message", text="Long…", stored={"ref": "../spec", "length": 1}) == "malformed"
    assert agent.ask("message", autoRun=True, stored=stored) == "malformed"


class World(AgentRun):
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        kinds = ["wait", "fallback_agent", "fallback_provider", "fallback_model", "ask_user", "fail"]
        chain = [FallbackStep(pick.choice(kinds), max_wait=pick.choice([None, 90])) for _ in range(pick.randint(0, 4))]
        bounds = {"max_duration": pick.choice([None, 900]), "max_restarts": 2, "max_context_resets": 2}
        super().__init__(*chain, on_failure=pick.choice(["escalate", "rollback"]), **bounds)
        self.accepted = []

    def carry_out(self, order):
        launches = isinstance(order, RetryStep | Resume) and order.launch
        return OrderFailed(reason="no") if launches and self.random.random() < 0.1 else super().carry_out(order)

    def agent_moves(self):
        choice = self.random.random()
        if not self.alive:
            return
        if choice < 0.3:
            self.prompt(reply=True).act()
        elif choice < 0.5:
            self.prompt(reply=True).end("finished")
        else:
            if choice < 0.9:
                self.prompt()
            trouble = LaunchTrouble(kind=self.random.choice([*names.TroubleKind.__args__, "limit", "limit"]))
            self.end("failed", failure=RunFailure(message="it broke"), trouble=trouble)

    def operator_moves(self):
        """Also while a wait's end is already due, as when the request had been under way."""
        if self.run.settling:
            return
        command = self.random.choice(names.COMMANDS[:-1])
        text = f"message {self.state.version}"
        fields = {
            "message": {"text": text, "autoRun": self.random.choice([None, None, True, False])},
            "handle": {"id": "failure"},
        }.get(command, {})
        self.send(command, fields)
        self.accepted += [text] if command == "message" and self.reply.accepted else []

    def host_moves(self):
        if self.order:
            self.answer()
        elif self.state.follow_up:
            self.take(self.run.decide(self.state.follow_up, Precheck(), self.now()))
        elif self.run.wakes_at and self.random.random() < 0.6:
            self.clock = max(self.clock, self.run.wakes_at)
            self.take(self.run.wake(self.now()))
            assert not self.run.wakes_at or self.run.wakes_at > self.clock, "a busy loop"
        else:
            self.run = Run(RunState.model_validate(json.loads(json.dumps(self.state.wire(), sort_keys=True))))

    def check(self):
        state, status = self.state, self.status
        assert sorted(self.sent + [each.text for each in state.care.messages]) == sorted(self.accepted)
        if state.work or state.follow_up:
            return
        assert state.has_process == self.alive and not (self.alive and state.state == "taken-over")
        goes_on = self.alive or self.run.wakes_at
        assert goes_on or status["needsPerson"] or state.agent in ("finished", "stopped"), "it is stuck unseen"
        assert state.state != "retrying" or goes_on or status["needsPerson"], "a retry that never settles"
        assert not (state.state == "escalated" and state.agent_live), "it goes on although it has escalated"
        assert set(status["can"]) - {"message", "checkpoint"}


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(150), marks=pytest.mark.long)])
def test_no_message_is_lost_or_sent_twice_and_no_run_is_stuck_unseen(seeds):
    waits = set()
    for seed in seeds:
        world = World(seed)
        try:
            for _ in range(120):
                world.random.choice([world.agent_moves, world.operator_moves, *[world.host_moves] * 3])()
                world.check()
                waits.add(world.state.care.wait and world.state.care.wait.reason)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert waits >= {None, "limit", "restart", "question", "next"} and ("ask_user" in waits or len(seeds) < 150)
