"""A LangGraph agent puts a site online. One ToolNode runs its tools; two of them fail, and it waits for you.

pip install '.[cli,langgraph]'    # in the checkout
python examples/langgraph_launch.py
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send
from temporalio import activity, workflow
from temporalio.langgraph import LangGraphPlugin, graph
from temporalio.worker import Worker

from takeback import Call, RecoveryPlugin, read_only, recoverable, reversible

with workflow.unsafe.imports_passed_through():
    import pretend


@activity.defn
async def tear_down(call: Call) -> None:
    pretend.delete(call.result)


@tool
@reversible(undo=tear_down, retry="safe", label="Create a bucket for {site}")
def create_bucket(site: str) -> str:
    """Create the storage for a site."""
    return pretend.create(f"bucket-{site}")


@tool
@reversible(undo=tear_down, retry="safe", label="Start a server for {site}")
def start_server(site: str) -> str:
    """Start the server of a site."""
    pretend.fail_once("The zone is full.")
    return pretend.create(f"server-{site}")


@tool
@reversible(undo=tear_down, retry="safe", label="Point DNS at {site}")
def add_dns_record(site: str) -> str:
    """Make a site reachable by name."""
    pretend.fail("The registrar wants a second factor.")
    return pretend.create(f"dns-{site}")


@read_only(label="Ask the model")
async def scripted_model(state: MessagesState) -> dict:
    """Stands in for a real model: it calls two tools at once, then the third, then reports what they said."""
    messages = state["messages"]  # In an activity, these are dictionaries.
    if messages[0]["type"] == "system":
        print(f"The model is told: {messages[0]['content']}", flush=True)
    results = [message["content"] for message in messages if message["type"] == "tool"]
    names = {0: ["create_bucket", "start_server"], 2: ["add_dns_record"]}.get(len(results), [])
    calls = [{"name": name, "args": {"site": "blog"}, "id": f"call-{name}"} for name in names]
    return {"messages": [AIMessage("" if calls else f"The blog is online: {', '.join(results)}", tool_calls=calls)]}


async def route(state: MessagesState) -> Send | str:
    # A ToolNode cannot read messages that have become dictionaries, so it is sent the calls themselves.
    calls = state["messages"][-1].tool_calls
    return Send("tools", calls) if calls else END


@recoverable
@workflow.defn
class Launch:
    @workflow.run
    async def run(self, request: str) -> str:
        state = await graph("launch").compile().ainvoke({"messages": [("user", request)]})
        return state["messages"][-1].content


async def main() -> None:
    options = {"execute_in": "activity", "start_to_close_timeout": timedelta(minutes=1)}
    launch = StateGraph(MessagesState)
    launch.add_node("model", scripted_model, metadata=options)
    launch.add_node("tools", ToolNode([create_bucket, start_server, add_dns_record]), metadata=options)
    launch.add_edge(START, "model").add_conditional_edges("model", route, ["tools", END]).add_edge("tools", "model")

    client = await pretend.connect(LangGraphPlugin(graphs={"launch": launch}), RecoveryPlugin())
    async with Worker(client, task_queue=pretend.RUN, workflows=[Launch]):
        run = await client.start_workflow(Launch.run, "Put the blog online.", id=pretend.RUN, task_queue=pretend.RUN)
        pretend.print_tour("the zone was full", "the registrar wants a person", by_hand="dns-record-17")
        print(await run.result(), flush=True)
        await asyncio.Future()  # The worker runs the compensations, so it stays until Ctrl-C.


if __name__ == "__main__":
    import langgraph_launch  # LangGraphPlugin refuses nodes that are defined in __main__.

    with suppress(KeyboardInterrupt):
        asyncio.run(langgraph_launch.main())
