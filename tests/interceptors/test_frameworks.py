"""The real integrations on a real server, in Temporal's sandbox. Only the model's replies are scripted."""

import asyncio
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from agents.mcp import MCPServerStdio
from temporalio.api.enums.v1 import EventType
from temporalio.openai_agents import StatelessMCPServerProvider
from temporalio.worker import Worker

from support.frameworks import scripted_model, with_langgraph, with_openai, with_pydantic
from support.harness.plugin_worker import connect
from takeback import Operator, RecoveryPlugin, irreversible, reversible
from takeback.control.client.operator import polling

# Temporal's converter calls `dict()` on LangChain's messages, and only the older MCP provider needs no further package.
pytestmark = [
    pytest.mark.server,
    pytest.mark.filterwarnings("ignore:The `dict` method", "ignore:.*(mcp_server|MCPServerProvider)"),
]
every_framework = pytest.mark.parametrize(
    "framework", [with_openai, with_pydantic, with_langgraph], ids=["openai", "pydantic", "langgraph"]
)


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(scripted_model, "now", scripted_model.Stage())
    return scripted_model.now


class Run:
    def __init__(self, client, handle):
        self.operator, self.handle = Operator(client), handle

    async def status(self, condition=lambda status: True):
        async with asyncio.timeout(60):
            async for _ in polling(quickest=0.05):
                if condition(status := await self.operator.status(self.handle.id)):
                    return status

    async def held(self):
        return await self.status(lambda status: status["state"] == "escalated" and not status["pending"])

    async def ask(self, command, **fields):
        reply = await self.operator.request(self.handle.id, command, fields)
        if reply["eventId"] and command != "hand_back":
            await self.operator.outcome(self.handle.id, reply["eventId"])

    async def do_by_hand(self, **answer):
        await self.ask("takeover")
        for item in (await self.status())["openItems"]:
            await self.ask("handle", id=item)
        await self.ask("hand_back", **answer)

    async def actions(self):
        return {action["label"]: action["status"] for action in (await self.status())["actions"]}

    async def result(self):
        return await asyncio.wait_for(self.handle.result(), 60)


@pytest.fixture
def start(shared_server):
    @asynccontextmanager
    async def start(options, workflow="AgentWorkflow", tools=None, mode="on", **worker_options):
        plugins, registered = options
        client = await connect(shared_server["address"], plugins=[*plugins, RecoveryPlugin(mode, tools=tools)])
        name = f"agent-{uuid.uuid4().hex}"
        async with Worker(client, task_queue=name, **registered, **worker_options):
            run = Run(client, await client.start_workflow(workflow, id=name, task_queue=name))
            yield run
            # A workflow that is open when its worker stops is left to the garbage collector, which may run
            # LangGraphPlugin's clean-up inside a later test's workflow, and so take that one's graphs.
            if not (await run.status())["closed"]:
                await run.operator.request(name, "close")
                await client.get_workflow_handle((await run.status())["workflowId"]).result()

    return start


@every_framework
async def test_each_tool_of_one_reply_has_its_own_declaration(framework, start, world):
    world.script = [["reserve room", "reserve car", "look map", "send mail", "poke bear"]]
    async with start(framework.worker_options()) as run:
        assert await run.result() == "reserve-room reserve-car look-map send-mail poke-bear"
        assert (await run.status())["unprotected"] == [framework.UNSEEN]
        await run.ask("rollback")
        actions = await run.actions()
    assert {call.args["item"]: call.result for call in world.released} == {"room": "reserve-room", "car": "reserve-car"}
    assert actions["Reserve room"] == actions["Reserve car"] == "reverted"
    assert sorted(label for label, status in actions.items() if status == "stuck") == ["Send mail", "poke"]


@every_framework
@pytest.mark.long
async def test_a_run_starts_again_after_a_rollback_with_the_cache_off(framework, start, world):
    world.script, world.failing = [["reserve room"], ["send mail"], ["reserve car"]], {"reserve car"}
    async with start(framework.worker_options(), max_cached_workflows=0) as run:
        await run.held()
        await run.ask("rollback")
        assert world.happened == ["reserve room", "send mail", "release room"]
        assert not any(world.notes)

        world.failing.clear()
        await run.ask("retry")
        assert await run.result() == "reserve-room send-mail reserve-car"
    assert world.happened[3:] == ["reserve room", "reserve car"]
    assert "Reserve room: was undone" in world.notes[-1]


@every_framework
async def test_the_model_hears_of_a_tool_that_a_person_did(framework, start, world):
    world.script, world.failing = [["reserve room", "send mail"]], {"send mail"}
    async with start(framework.worker_options()) as run:
        await run.held()
        await run.do_by_hand()
        result = await run.result()
    assert result.startswith("reserve-room ") and "person" in result
    assert world.happened == ["reserve room"]
    assert "Send mail: failed, and was then done by a person" in world.notes[-1]


async def test_temporals_cancel_under_pydantic_ai_with_one_tool_held_and_one_running(start, world):
    world.script, world.failing = [["reserve room"], ["reserve car", "reserve ticket"]], {"reserve car"}
    async with start(with_pydantic.worker_options()) as run:
        await run.held()
        await world.queueing.wait()
        await run.handle.cancel()
        events = []
        async for event in run.handle.fetch_history_events(wait_new_event=True):
            events.append(event.event_type)
            assert event.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED, "a spin trips the deadlock detector"
            if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED:
                world.served.set()
    assert events[-1] == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED
    assert world.happened == ["reserve room", "reserve ticket", "release ticket", "release room"]


async def test_a_pydantic_ai_tool_may_refuse_or_be_a_child_workflow(start, world):
    world.script = [["reserve nonsense"], ["order plugin_worker"]]
    async with start(with_pydantic.worker_options()) as run:
        assert await run.result() == "no-such-item order-plugin_worker"
        await run.ask("rollback")
    released = [(call.label, call.completed, call.result) for call in world.released]
    assert released == [("Order plugin_worker", True, "order-plugin_worker"), ("Reserve nonsense", False, None)]


async def test_a_langgraph_node_named_tools_is_run_once_for_each_call(start, world):
    world.script, world.failing = [["reserve room", "reserve car"], ["look map"]], {"reserve car"}
    graph = with_langgraph.agent_graph(with_langgraph.tools_from_state, sends=False)
    async with start(with_langgraph.worker_options(graph)) as run:
        await run.held()
        world.failing.clear()
        await run.ask("retry")
        assert await run.result() == "reserve-room reserve-car look-map"
    assert world.happened == ["reserve room", "reserve car", "look map"]


async def test_observing_reports_every_call_of_a_tool_node_and_leaves_it_whole(start, world):
    world.script = [["reserve room", "poke bear"]]
    async with start(with_langgraph.worker_options(), mode="observe") as run:
        await run.result()
        assert list(await run.actions()) == ["errand.model", "Reserve room", "poke"]
        history = await run.handle.fetch_history()
    scheduled = [event.activity_task_scheduled_event_attributes.activity_type.name for event in history.events]
    assert scheduled.count("errand.tools") == 1


async def test_langgraph_nodes_are_steps_whatever_ids_their_messages_have(start, world):
    world.failing = {"file report"}
    async with start(with_langgraph.worker_options(with_langgraph.pipeline())) as run:
        await run.held()
        await run.ask("rollback")
        await run.ask("retry")
        await run.held()
        await run.do_by_hand(result={"receipt": "by-hand"})
        assert await run.result() == "by-hand"
    assert world.happened == ["post report"]
    assert world.released[0].args["state"]["item"] == "report"


async def test_a_langgraph_task_has_its_arguments_by_name(start, world):
    async with start(with_langgraph.task_options(), "Packing") as run:
        await run.result()
        await run.ask("rollback")
    released = [(call.label, call.args, call.result) for call in world.released]
    assert released == [("Pack 3 of socks", {"item": "socks", "count": 3}, "pack-socks")]


async def test_one_approval_does_not_pass_for_two_langgraph_tools(start, world):
    world.script = [["buy boat", "buy plane"]]
    graph = with_langgraph.agent_graph(with_langgraph.tools_from_state, sends=False)
    async with start(with_langgraph.worker_options(graph), "ApproveOnce") as run:
        assert await run.result() == 1
    assert len(world.happened) == 1


@pytest.mark.long
async def test_the_tools_of_an_mcp_server_are_declared_by_name(start, world, tmp_path):
    world.script = [["reserve room"], ["reserve room"], ["poke bear"]]
    command = {
        "command": sys.executable,
        "args": [str(Path(scripted_model.__file__).with_name("shop_server.py")), str(tmp_path)],
    }
    provider = StatelessMCPServerProvider("shop", lambda: MCPServerStdio(command, client_session_timeout_seconds=60))
    options = with_openai.worker_options(mcp_server_providers=[provider])
    async with start(
        options, "McpAgentWorkflow", {"reserve": reversible(undo=scripted_model.release, label="Hold {item}")}
    ) as run:
        assert (await run.result()).endswith("poke-bear")
        assert (await run.status())["unprotected"] == []
        await run.ask("rollback")
        assert (await run.actions())["poke"] == "stuck"
    released = [(call.label, call.completed, call.result) for call in world.released]
    assert released == [("Hold room", False, None), ("Hold room", True, "reserve-room")]


async def decide(run, command, label, **fields):
    status = await run.status(lambda status: label in [each["label"] for each in status["approvals"]])
    [waiting] = [each for each in status["approvals"] if each["label"] == label]
    await run.ask(command, action=waiting["id"], **fields)
    return waiting["arguments"]


@every_framework
async def test_a_tool_waits_for_approval_and_the_model_is_told_of_a_rejection(framework, start, world):
    world.script = [["send ham", "send spam", "send note"]]
    tools = {"send": irreversible(label="Send {item}", approve=lambda call: call.args["item"] != "note")}
    async with start(framework.worker_options(), tools=tools) as run:
        assert (await decide(run, "reject", "Send spam", by="ada", reason="Nobody wants it"))["item"] == "spam"
        await decide(run, "approve", "Send ham")
        told = await run.result()
    assert 'send was rejected by ada. Reason: "Nobody wants it". The call was not made.' in told
    assert sorted(world.happened) == ["send ham", "send note"]


@pytest.mark.parametrize("framework", [with_pydantic, with_langgraph], ids=["pydantic", "langgraph"])
async def test_a_tool_under_another_name_than_its_functions_keeps_its_declaration(framework, start, world):
    world.script = [["wire cash"]]
    async with start(framework.worker_options()) as run:
        assert await decide(run, "approve", "wire") == {"item": "cash"}
        assert (await run.result(), (await run.status())["undeclared"]) == ("wire-cash", [])


@pytest.mark.parametrize("framework", [with_pydantic, with_langgraph], ids=["pydantic", "langgraph"])
async def test_a_tool_that_is_named_after_the_worker_has_started_still_waits(framework, start, world):
    world.script = [["remit cash", "remit gold"]]
    async with start(framework.late_options()) as run:
        status = await run.status(lambda status: len(status["approvals"]) == 2 or world.happened)
        assert world.happened == []
        for each in status["approvals"]:
            await run.ask("approve" if each["arguments"] == {"item": "cash"} else "reject", action=each["id"])
        assert "remit was rejected" in await run.result()
    assert world.happened == ["wire cash"]


async def test_a_tool_whose_late_name_cannot_be_traced_fails_unstarted(start, world):
    world.script = [["bank_remit cash"]]
    async with start(with_pydantic.late_options()) as run:
        status = await run.status(lambda status: status["failure"] or world.happened)
        assert world.happened == [] and "Declare bank_remit with approve=" in status["failure"]["message"]
        await run.do_by_hand()
        await run.result()


async def test_a_langgraph_node_that_is_not_split_still_needs_the_approval_of_its_tools(start, world):
    world.script = [["buy boat", "send bill"]]
    graph = with_langgraph.agent_graph(with_langgraph.tools_from_state, sends=False)
    tools = {"send": irreversible(approve=True)}
    async with start(with_langgraph.worker_options(graph), "ApproveOnce", tools) as run:
        await decide(run, "reject", "send")
        await decide(run, "reject", "errand.tools")
        await run.result()
    assert world.happened == []


@pytest.mark.long
async def test_the_model_is_told_of_a_rejected_mcp_tool_and_child_workflow(start, world, tmp_path):
    world.script = [["reserve room"]]
    command = {
        "command": sys.executable,
        "args": [str(Path(scripted_model.__file__).with_name("shop_server.py")), str(tmp_path)],
    }
    provider = StatelessMCPServerProvider("shop", lambda: MCPServerStdio(command, client_session_timeout_seconds=60))
    options = with_openai.worker_options(mcp_server_providers=[provider])
    async with start(options, "McpAgentWorkflow", {"reserve": irreversible(approve=True)}) as run:
        await decide(run, "reject", "reserve")
        assert "reserve was rejected" in await run.result()
    world.script = [["order tea", "order rum"]]
    tools = {"order": irreversible(label="Order {item}", approve=True)}
    async with start(with_pydantic.worker_options(), tools=tools) as run:
        await decide(run, "approve", "Order tea")
        await decide(run, "reject", "Order rum")
        assert (await run.result()).startswith("order-tea order was rejected")
