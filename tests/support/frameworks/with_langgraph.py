"""An agent, its tools and its workflow, written with LangGraph."""

from datetime import timedelta

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from temporalio import langgraph, workflow
from temporalio.langgraph import LangGraphPlugin, graph

from takeback import irreversible, read_only, recoverable, reversible

with workflow.unsafe.imports_passed_through():
    from support.frameworks import scripted_model

UNSEEN = "errand.doodle"
ACTIVITY = {"execute_in": "activity", "start_to_close_timeout": timedelta(minutes=1)}


class State(MessagesState):
    item: str
    receipt: str


@read_only
async def scripted(state):
    messages = state["messages"]
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    answers = {message["tool_call_id"]: message["content"] for message in messages if message["type"] == "tool"}
    note = "".join(message["content"] for message in messages if message["type"] == "system")
    calls = [
        {"name": name, "args": args, "id": id} for name, args, id in scripted_model.reply(note, asked, list(answers))
    ]
    return {"messages": [AIMessage("" if calls else " ".join(answers.values()), tool_calls=calls)]}


@tool(description="Reserve it.")
@reversible(undo=scripted_model.release, retry="safe", label="Reserve {item}")
def reserve(item: str) -> str:
    return scripted_model.do("reserve", item)


@irreversible(label="Send {item}")
@tool(description="Send it.")
def send(item: str) -> str:
    return scripted_model.do("send", item)


@tool(description="Look at it.")
@read_only(label="Look at {item}")
def look(item: str) -> str:
    return scripted_model.do("look", item)


@tool(description="Poke it.")
def poke(item: str) -> str:
    return scripted_model.do("poke", item)


@tool(description="Buy it, if a person agrees.")
def buy(item: str) -> str:
    interrupt(item)
    return scripted_model.do("buy", item)


@tool("wire", description="Wire it.")
@irreversible(approve=True)
def transfer(item: str) -> str:
    return scripted_model.do("wire", item)


TOOLS = [reserve, send, look, poke, buy, transfer]


def tools_from_state(state):
    """As hand-written nodes often do, it returns the whole conversation."""
    messages = convert_to_messages(state["messages"])
    return {"messages": messages + ToolNode(TOOLS).invoke({"messages": messages})["messages"]}


async def doodle(state):
    return {}


@reversible(undo=scripted_model.release, retry="safe")
async def file_it(state):
    return {"receipt": scripted_model.do("file", state["item"])}


@irreversible
async def post_it(state):
    return {"messages": [AIMessage(scripted_model.do("post", state["item"]))]}


def agent_graph(tools, sends):
    async def route(state):
        calls = state["messages"][-1].tool_calls
        return END if not calls else Send("tools", calls) if sends else "tools"

    built = StateGraph(State).add_node("doodle", doodle, metadata={"execute_in": "workflow"})
    built.add_node("model", scripted, metadata=ACTIVITY).add_node("tools", tools, metadata=ACTIVITY)
    built.add_edge(START, "doodle").add_edge("doodle", "model").add_edge("tools", "model")
    return built.add_conditional_edges("model", route, ["tools", END])


def pipeline():
    built = StateGraph(State).add_node("post", post_it, metadata=ACTIVITY).add_node("file", file_it, metadata=ACTIVITY)
    return built.add_edge(START, "post").add_edge("post", "file")


@task
@reversible(undo=scripted_model.release, label="Pack {count} of {item}")
async def pack(item, count=1):
    return scripted_model.do("pack", item)


@entrypoint()
async def packing(item):
    return await pack(item, count=3)


@recoverable
@workflow.defn
class Packing:
    @workflow.run
    async def run(self) -> str:
        return await langgraph.entrypoint("packing").ainvoke("socks")


@recoverable
@workflow.defn
class AgentWorkflow:
    @workflow.run
    async def run(self) -> str:
        state = await graph("errand").compile().ainvoke({"messages": [("user", "Go.")], "item": "report"})
        return state.get("receipt") or state["messages"][-1].content


@recoverable
@workflow.defn
class ApproveOnce:
    @workflow.run
    async def run(self) -> int:
        app, config = graph("errand").compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
        await app.ainvoke({"messages": [("user", "Go.")]}, config)
        return len((await app.ainvoke(Command(resume="yes"), config)).get("__interrupt__", ()))


def worker_options(built=None):
    plugin = LangGraphPlugin(graphs={"errand": built or agent_graph(ToolNode(TOOLS), sends=True)})
    return [plugin], {"workflows": [AgentWorkflow, ApproveOnce]}


def late_tools(state):
    """It names its tool only now, and tells the model of any error."""
    node = ToolNode([tool("remit", description="Remit it.")(transfer.func)], handle_tool_errors=True)
    return node.invoke({"messages": convert_to_messages(state["messages"])})


def late_options():
    return worker_options(agent_graph(late_tools, sends=False))


def task_options():
    plugin = LangGraphPlugin(entrypoints={"packing": packing}, tasks=[pack], activity_options={"pack": ACTIVITY})
    return [plugin], {"workflows": [Packing]}
