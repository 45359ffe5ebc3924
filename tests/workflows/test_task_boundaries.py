"""The command that keeps two workflow tasks apart depends only on what a replay sees too."""

import pytest
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion

from takeback.workflows.sdk import internals, task_boundaries

QUERY = WorkflowActivation(jobs=[{"query_workflow": {}}])
TWO_SIGNALS = WorkflowActivation(jobs=[{"signal_workflow": {}}] * 2)


@pytest.mark.parametrize("changes", [0, 1])
@pytest.mark.parametrize("before", [[], [QUERY]], ids=["replayed", "queried"])
def test_a_query_does_not_decide_whether_a_task_gets_the_command(monkeypatch, before, changes):
    wrappers, version = [], [0]
    monkeypatch.setattr(internals, "around_activations", wrappers.append)
    task_boundaries.keep_apart(lambda: version[0])
    version[0] += 1  # In the rest of the activation that has begun the run.

    def activate(activation):
        version[0] += changes * (activation is TWO_SIGNALS)
        return WorkflowActivationCompletion(successful={})

    completions = [wrappers[0](activation, activate) for activation in [*before, TWO_SIGNALS]]
    assert len(completions[-1].successful.commands) == changes
