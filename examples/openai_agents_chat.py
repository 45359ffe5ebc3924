"""A chat with an OpenAI Agents SDK agent that books things. Each turn is an update, and `rollback` takes one back.

pip install '.[cli,openai-agents]'    # in the checkout
python examples/openai_agents_chat.py
"""

import asyncio
import json
import signal
import sys
import uuid
from datetime import timedelta

from agents import Agent, ModelResponse, Runner, set_trace_processors
from temporalio import activity, workflow
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.testing import ResponseBuilders, TestModel, TestModelProvider
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import Worker

from takeback import Call, RecoveryPlugin, on_revert, recoverable, reversible

with workflow.unsafe.imports_passed_through():
    import pretend

MINUTE = timedelta(minutes=1)


class ScriptedModel(TestModel):
    """Stands in for a real model: it books the room and the table that a message names, in that order."""

    async def get_response(self, system_instructions, input, *args, **kwargs) -> ModelResponse:
        if system_instructions:
            print(f"The model is told: {system_instructions}", flush=True)
        asked = [index for index, item in enumerate(input) if item.get("role") == "user"]
        words = [word.strip(".,?!").lower() for word in input[asked[-1]]["content"][0]["text"].split()]
        results = [item["output"] for item in input[asked[-1] :] if "output" in item]
        if to_do := [thing for thing in ("taxi", "room", "table") if thing in words][len(results) :]:
            return ResponseBuilders.tool_call(
                json.dumps({"day": words[-1]}), f"book_{to_do[0]}", call_id=uuid.uuid4().hex
            )
        booked = [item["output"] for item in input if "output" in item]
        return ResponseBuilders.output_message(f"You have: {', '.join(booked) or 'nothing'}.")


@activity.defn
async def cancel_booking(call: Call) -> None:
    pretend.delete(call.result)


@reversible(undo=cancel_booking, retry="safe", label="Book a taxi for {day}")
@activity.defn
async def book_taxi(day: str) -> str:
    return pretend.create(f"taxi-{day}")


@reversible(undo=cancel_booking, retry="safe", label="Book a room for {day}")
@activity.defn
async def book_room(day: str) -> str:
    pretend.fail_once("The hotel does not answer.")
    return pretend.create(f"room-{day}")


@reversible(undo=cancel_booking, retry="safe", label="Book a table for {day}")
@activity.defn
async def book_table(day: str) -> str:
    pretend.fail("The restaurant takes bookings only by phone.")
    return pretend.create(f"table-{day}")


TOOLS = [book_taxi, book_room, book_table]


@recoverable
@workflow.defn
class Chat:
    def __init__(self) -> None:
        self.turns: dict[str, list] = {}

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def say(self, text: str) -> str:
        agent = Agent("Concierge", tools=[activity_as_tool(tool, start_to_close_timeout=MINUTE) for tool in TOOLS])
        earlier = [item for turn in self.turns.values() for item in turn]
        message = {"role": "user", "content": [{"type": "input_text", "text": text}]}
        result = await Runner.run(agent, [*earlier, message])
        self.turns[workflow.current_update_info().id] = result.to_input_list()[len(earlier) :]
        return result.final_output

    @on_revert
    def forget(self, calls: list[Call]) -> None:
        """A turn that was undone leaves the conversation."""
        for call in calls:
            self.turns.pop(call.update_id, None)


async def main() -> None:
    set_trace_processors([])  # The SDK would upload its traces to OpenAI.
    parameters = ModelActivityParameters(start_to_close_timeout=MINUTE)
    agents = OpenAIAgentsPlugin(parameters, model_provider=TestModelProvider(ScriptedModel(None)))
    client = await pretend.connect(agents, RecoveryPlugin())
    async with Worker(client, task_queue=pretend.RUN, workflows=[Chat], activities=[cancel_booking, *TOOLS]):
        chat = await client.start_workflow(Chat.run, id=pretend.RUN, task_queue=pretend.RUN)

        async def say(text: str) -> None:
            print(f"you: {text}", flush=True)
            print(f"agent: {await chat.execute_update(Chat.say, text)}", flush=True)

        await say("Book a taxi for Thursday.")
        pretend.print_tour("the hotel did not answer", "the table needs a phone call", by_hand="table-17")
        await say("Now a room and a table for Friday.")
        print("Your turn. Ask for a taxi, a room or a table, and end with the day. Ctrl-D quits.", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            await say(line.strip())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Else Ctrl-C would wait for the thread that reads the keyboard.
    asyncio.run(main())
