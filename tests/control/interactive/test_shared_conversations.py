"""Two conversations in one folder, and checkpoints that look like prompts."""

import json

from support.harness.played_conversation import chat, chats, files  # noqa: F401
from support.in_process.pure_run import PureRun
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Began, Checkpointed, Ended
from takeback.control.client.revert_results import result_of
from takeback.control.preview.base import PreviewRun


def test_a_turn_is_rolled_back_without_the_other_conversations_actions(project, chats):  # noqa: F811
    first, second = chats(), chats()
    first.prompt("The first task.")
    second.prompt("The second task.")
    second.shell("touch second")
    first.shell("touch first")
    log = project.json("log")
    whose = [checkpoint["conversation"] for checkpoint in log["checkpoints"][1:]]
    assert [action["conversations"] for action in log["actions"]] == [whose[1:], whose[:1]]
    assert project.takeback("log").stdout.count(whose[0][:8]) == 2
    assert "stays: a2" in project.takeback("rollback", "--yes").stdout and files(project) == ["first"]

    # An agent that names nothing means its own work, whoever has acted last.
    second.turn("touch later", prompt="Go on.")
    first.prompt("Look around.")
    assert json.loads(first.run("takeback undo --json")[1])["reverted"] == ["a2"] and files(project) == ["later"]

    first.shell("touch again")
    project.takeback("checkpoint", "prompt: mine")
    assert project.json("rollback", "--yes", expect=1)["code"] == "nothing_to_do"
    assert files(project) == ["again", "later"]


class Conversations(PureRun):
    def __init__(self):
        super().__init__()
        self.state.setup.attached, self.state.setup.kind = True, "conversation"

    def prompt(self, conversation):
        self.report(Checkpointed(label="prompt: go", origin="prompt", conversation=conversation))

    def call(self, *conversations, reversible=True):
        self.actions += 1
        id = f"a{self.actions}"
        self.report(Began(id=id, label="Run", kind="files", conversations=list(conversations), reversible=reversible))
        self.report(Ended(id=id, outcome="ok", effect=EffectRef(ref=id)))

    def result(self):
        return result_of(PreviewRun(self.state.wire()), self.state.events[-1].public())


def test_each_turn_can_be_rolled_back_by_itself_and_in_either_order():
    run = Conversations()
    run.prompt("A"), run.call("A"), run.prompt("B"), run.call("B"), run.call("A"), run.call("B", reversible=False)
    assert run.ask("rollback", to="c1") == "ok"
    assert run.statuses() == {"a1": "reverted", "a2": "done", "a3": "reverted", "a4": "done"}
    assert (run.result().complete, run.result().checkpoint) == (True, None)
    assert run.ask("rollback", to="c2") == "ok" and not run.result().complete
    assert run.statuses() == {"a1": "reverted", "a2": "reverted", "a3": "reverted", "a4": "stuck"}


def test_a_bare_rollback_passes_a_newer_turn_that_has_changed_nothing():
    run = Conversations()
    run.prompt("A"), run.prompt("B"), run.call("A")
    assert run.ask("rollback") == "ok" and run.statuses() == {"a1": "reverted"}


def test_what_both_made_at_once_stays_and_is_named():
    run = Conversations()
    run.prompt("A"), run.prompt("B"), run.call("B"), run.call("A", "B")
    run.ask("rollback")
    assert run.statuses() == {"a1": "reverted", "a2": "done"}
    assert not run.result().complete and [stuck.id for stuck in run.result().stays] == ["a2"]
