"""`takeback.testing` on agents, whose tools may all be carried by one activity."""

import pytest
from temporalio.client import Client

from support.frameworks import scripted_model, with_langgraph, with_openai, with_pydantic
from takeback.testing import RecoveryCheckFailed, check_recovery

pytestmark = pytest.mark.server


@pytest.mark.parametrize("framework", [with_openai, with_pydantic, with_langgraph], ids=lambda module: module.__name__)
async def test_a_tool_whose_lost_reply_is_not_compensated_is_named(framework, shared_server, monkeypatch):
    monkeypatch.setattr(scripted_model, "now", scripted_model.Stage(script=[["reserve room"]]))
    plugins, options = framework.worker_options()
    client = await Client.connect(shared_server["address"], plugins=plugins)

    def rooms():
        return scripted_model.now.happened.count("reserve room") > scripted_model.now.happened.count("release room")

    # The stage's compensation does nothing for a call that has not completed.
    with pytest.raises(RecoveryCheckFailed) as failed:
        await check_recovery(
            client, framework.AgentWorkflow, snapshot=rooms, reset=scripted_model.now.happened.clear, **options
        )
    assert (failed.value.step, failed.value.moment) == ("Reserve room", "after"), failed.value
