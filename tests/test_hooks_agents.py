"""The real Claude Code and Codex, started by their user in a project where `takeback init --agent` has been run."""

import pytest

from support.coding.model import Shell, Write
from support.conversing import converse, runs_of, set_up


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_conversation_is_one_run_and_hears_what_was_undone(stage, agent):
    converse(stage, agent)


def test_hooks_join_a_supervised_run(stage):
    model = set_up(stage, "claude")
    model.says(Write("a.txt", "a\n"), Shell("touch b.txt"), "done")
    stage.takeback("run", "--", "claude", "-p", "Go.", "--allowedTools", "Bash,Write")
    assert [a["label"] for a in stage.json("log")["actions"] if a["summary"]][:2] == ["Write a.txt", "Run touch b.txt"]
    model.says(Shell("touch c.txt"), "done")
    stage.run_agent("claude")
    assert stage.labels() == ["Run touch c.txt"]
    assert not any(run.attached for run in runs_of(stage))
