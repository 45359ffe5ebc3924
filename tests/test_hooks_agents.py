"""The real Claude Code and Codex, started by their user in a project where `takeback init --agent` has been run."""

import pytest

from support.conversing import converse


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_conversation_is_one_run_and_hears_what_was_undone(stage, agent):
    converse(stage, agent)
