"""An agent, its tools and its workflow, written with the OpenAI Agents SDK."""

import json
from datetime import timedelta

from agents import Agent, ModelResponse, RunContextWrapper, Runner, Usage, function_tool, set_trace_processors
from temporalio import activity, workflow
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.testing import ResponseBuilders, TestModel, TestModelProvider
from temporalio.openai_agents.workflow import activity_as_tool, stateless_mcp_server

from takeback import irreversible, read_only, recoverable, reversible

with workflow.unsafe.imports_passed_through():
    from support.frameworks import scripted_model

MINUTE = timedelta(minutes=1)
UNSEEN = "doodle"


class Scripted(TestModel):
    async def get_response(self, system_instructions, input, *args, **kwargs):
        asked = [item["call_id"] for item in input if item.get("type") == "function_call"]
        answers = {item["call_id"]: item["output"] for item in input if item.get("type") == "function_call_output"}
        calls = [
            ResponseBuilders.tool_call(json.dumps(arguments), tool, call_id=id, item_id=id).output[0]
            for tool, arguments, id in scripted_model.reply(system_instructions, asked, list(answers))
        ]
        said = [each if isinstance(each, str) else next(iter(each))["text"] for each in answers.values()]
        return ModelResponse(calls or [ResponseBuilders.response_output_message(" ".join(said))], Usage(), None)


@reversible(undo=scripted_model.release, retry="safe", label="Reserve {item}")
@activity.defn
async def reserve(item: str) -> str:
    return scripted_model.do("reserve", item)


@irreversible(label="Send {item}")
@activity.defn
async def send(context: RunContextWrapper[None], item: str) -> str:
    return scripted_model.do("send", item)


@read_only(label="Look at {item}")
@activity.defn(name="look-up")
async def look(item: str) -> str:
    return scripted_model.do("look", item)


@activity.defn
async def poke(item: str) -> str:
    return scripted_model.do("poke", item)


@function_tool
async def doodle(item: str) -> str:
    return item


TOOLS = [reserve, send, look, poke]


@recoverable
@workflow.defn
class AgentWorkflow:
    @workflow.run
    async def run(self) -> str:
        tools = [activity_as_tool(tool, start_to_close_timeout=MINUTE) for tool in TOOLS]
        return (await Runner.run(Agent("Runner", tools=[*tools, doodle]), "Go.")).final_output


@recoverable
@workflow.defn
class McpAgentWorkflow:
    @workflow.run
    async def run(self) -> str:
        shop = stateless_mcp_server("shop", cache_tools_list=True)
        return (await Runner.run(Agent("Runner", mcp_servers=[shop]), "Go.")).final_output


def worker_options(**plugin_options):
    set_trace_processors([])
    provider = TestModelProvider(Scripted(None))
    plugin = OpenAIAgentsPlugin(ModelActivityParameters(start_to_close_timeout=MINUTE), provider, **plugin_options)
    return [plugin], {"workflows": [AgentWorkflow, McpAgentWorkflow], "activities": TOOLS}
