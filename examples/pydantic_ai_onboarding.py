"""A Pydantic AI agent sets up a new colleague. Two of its tools fail, and it waits for you.

pip install '.[cli,pydantic-ai]'    # in the checkout
python examples/pydantic_ai_onboarding.py
"""

import asyncio
from contextlib import suppress

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.function import AgentInfo, FunctionModel
from temporalio import activity, workflow
from temporalio.worker import Worker

from takeback import Call, RecoveryPlugin, irreversible, recoverable, reversible

with workflow.unsafe.imports_passed_through():
    import pretend


async def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Stands in for a real model: it calls the tools in turn, then reports what they said."""
    if info.instructions:
        print(f"The model is told: {info.instructions}", flush=True)
    results = [part.content for message in messages for part in message.parts if part.part_kind == "tool-return"]
    if to_do := ["create_account", "order_laptop", "send_welcome"][len(results) :]:
        return ModelResponse([ToolCallPart(to_do[0], {"user": "ada"})])
    return ModelResponse([TextPart(f"Ada is set up: {', '.join(map(str, results))}")])


agent = Agent(FunctionModel(scripted_model), name="onboarding", capabilities=[TemporalDurability()])


@activity.defn
async def delete_account(call: Call) -> None:
    pretend.delete(f"account-{call.args['user']}")


@activity.defn
async def cancel_order(call: Call) -> None:
    pretend.delete(call.result)


@agent.tool_plain
@reversible(undo=delete_account, retry="safe", label="Create the account of {user}")
async def create_account(user: str) -> str:
    pretend.fail_once("The directory is busy.")
    return pretend.create(f"account-{user}")


@agent.tool_plain
@reversible(undo=cancel_order, retry="safe", label="Order a laptop for {user}")
async def order_laptop(user: str) -> str:
    pretend.fail("The supplier takes orders only by phone.")
    return pretend.create(f"laptop-{user}")


@agent.tool_plain
@irreversible(label="Welcome {user} by mail")
async def send_welcome(user: str) -> str:
    return pretend.create(f"mail-{user}")


@recoverable
@workflow.defn
class Onboarding(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, request: str) -> str:
        return (await agent.run(request)).output


async def main() -> None:
    client = await pretend.connect(PydanticAIPlugin(), RecoveryPlugin())
    async with Worker(client, task_queue=pretend.RUN, workflows=[Onboarding]):
        run = await client.start_workflow(Onboarding.run, "Set up Ada.", id=pretend.RUN, task_queue=pretend.RUN)
        pretend.print_tour("the directory was busy", "the laptop needs a phone call", by_hand="laptop-order-17")
        print(await run.result(), flush=True)
        await asyncio.Future()  # The worker runs the compensations, so it stays until Ctrl-C.


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
