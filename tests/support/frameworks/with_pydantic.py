"""An agent, its tools and its workflow, written with Pydantic AI."""

from pydantic_ai import Agent, FunctionToolset, ModelResponse, ModelRetry, TextPart, Tool, ToolCallPart, ToolReturn
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import CombinedToolset, DynamicToolset
from temporalio import workflow

from takeback import irreversible, read_only, recoverable, reversible

with workflow.unsafe.imports_passed_through():
    from support.frameworks import scripted_model

UNSEEN = "doodle"


async def scripted(messages, info):
    parts = [part for message in messages for part in message.parts if hasattr(part, "tool_call_id")]
    asked = [part.tool_call_id for part in parts if part.part_kind == "tool-call"]
    answers = {part.tool_call_id: str(part.content) for part in parts if part.part_kind != "tool-call"}
    calls = [ToolCallPart(*call) for call in scripted_model.reply(info.instructions, asked, list(answers))]
    return ModelResponse(calls or [TextPart(" ".join(answers.values()))])


agent = Agent(FunctionModel(scripted), name="runner", capabilities=[TemporalDurability()])


@agent.tool_plain
@reversible(undo=scripted_model.release, retry="safe", label="Reserve {item}")
async def reserve(item: str) -> ToolReturn:
    if item == "nonsense":
        raise ModelRetry("no-such-item")
    if item == "ticket":
        await scripted_model.queue()
    return ToolReturn(scripted_model.do("reserve", item), metadata={"for": "the application"})


@agent.tool_plain
@irreversible(label="Send {item}")
def send(item: str) -> str:
    return scripted_model.do("send", item)


@agent.tool_plain
@read_only(label="Look at {item}")
async def look(item: str) -> str:
    return scripted_model.do("look", item)


@agent.tool_plain
async def poke(item: str) -> str:
    return scripted_model.do("poke", item)


@agent.tool_plain(name="wire")
@irreversible(approve=True)
async def move_money(item: str) -> str:
    return scripted_model.do("wire", item)


@agent.tool_plain(metadata={"temporal": False})
async def doodle(item: str) -> str:
    return item


@agent.tool_plain(metadata={"temporal": {"child_workflow": {}}})
@reversible(undo=scripted_model.release, label="Order {item}")
async def order(item: str) -> str:
    return f"order-{item}"


@recoverable
@workflow.defn
class AgentWorkflow(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self) -> str:
        return (await agent.run("Go.")).output


def late_tools(ctx):
    """Made anew within each activity, under names that no worker has seen."""
    toolset = FunctionToolset([Tool(move_money, name="remit")])
    return CombinedToolset([toolset, toolset.prefixed("bank")])


late_agent = Agent(
    FunctionModel(scripted),
    name="late",
    toolsets=[DynamicToolset(late_tools, id="late")],
    capabilities=[TemporalDurability()],
)


@recoverable
@workflow.defn(name="AgentWorkflow")
class LateAgentWorkflow(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (late_agent,)

    @workflow.run
    async def run(self) -> str:
        return (await late_agent.run("Go.")).output


def late_options():
    return [PydanticAIPlugin()], {"workflows": [LateAgentWorkflow]}


def worker_options():
    return [PydanticAIPlugin()], {"workflows": [AgentWorkflow]}
