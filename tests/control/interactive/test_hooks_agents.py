"""The real Claude Code, started by its user in a project where `takeback init --agent` has been run."""

from support.harness.real_conversation import converse


def test_a_conversation_is_one_run_and_hears_what_was_undone(agent_project):
    converse(agent_project, "claude")
