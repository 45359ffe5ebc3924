"""LangGraph's private names are there in the installed version, and a worker says so clearly when one has gone."""

from typing import get_args, get_type_hints

import pytest
from langchain_core.runnables.config import set_config_context
from langgraph._internal import _constants
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt.tool_node import ToolCallWithContext
from temporalio.langgraph import LangGraphPlugin
from temporalio.langgraph._langgraph_config import get_langgraph_config

from takeback.contract.errors import TakebackError
from takeback.interceptors.frameworks import langgraph_internals
from takeback.interceptors.frameworks.langgraph import LangGraphNodes


def book(state):
    return {}


def think(state):
    return {}


@pytest.fixture
def plugin():
    graph = StateGraph(MessagesState)
    graph.add_node("book", book, metadata={"execute_in": "activity"})
    graph.add_node("think", think, metadata={"execute_in": "workflow"})
    return LangGraphPlugin(graphs={"trip": graph})


def error_with(plugin):
    with pytest.raises(TakebackError) as raised:
        list(LangGraphNodes().unseen_in(plugin))
    assert raised.value.code == "unsupported_version"
    return raised.value.reason


def test_the_users_functions_are_found_in_a_plugin(plugin):
    assert LangGraphNodes().functions_of(plugin) == {"trip.book": book}
    assert list(LangGraphNodes().unseen_in(plugin)) == ["trip.think"]


@pytest.mark.parametrize(
    ("resume", "null_resume", "expected"), [([], None, False), (["yes"], None, True), ([], 0, True)]
)
def test_a_resume_is_seen_in_the_config_that_an_activity_gets(resume, null_resume, expected):
    scratchpad = PregelScratchpad(
        step=0,
        stop=9,
        call_counter=int,
        interrupt_counter=int,
        subgraph_counter=int,
        get_null_resume=lambda consume=False: null_resume,
        resume=resume,
    )
    with set_config_context({"configurable": {_constants.CONFIG_KEY_SCRATCHPAD: scratchpad}}) as context:
        config = context.run(get_langgraph_config)
    assert langgraph_internals.is_resuming(config) is expected


def test_a_tool_call_is_found_in_what_a_prebuilt_agent_sends():
    [(key, tag)] = [(key, hint) for key, hint in get_type_hints(ToolCallWithContext).items() if key.endswith("__type")]
    assert key.removeprefix("_ToolCallWithContext") == "__type"
    call = {"name": "book", "args": {}, "id": "1"}
    assert langgraph_internals.sent_tool_call({"__type": get_args(tag)[0], "tool_call": call, "state": {}}) == call


def test_missing_graphs_are_named(plugin):
    del plugin.interceptors[0]._graphs
    assert "has no `_graphs`" in (reason := error_with(plugin))
    assert "pip install 'temporalio-langgraph>=" in reason


def test_a_wrapper_that_hides_its_function_is_named(plugin):
    plugin.activities[0].__code__ = plugin.activities[0].__code__.replace(
        co_freevars=tuple(name.replace("func", "renamed") for name in plugin.activities[0].__code__.co_freevars)
    )
    assert "wrapper.func`" in error_with(plugin)


def test_a_renamed_config_key_is_named(plugin, monkeypatch):
    monkeypatch.setattr(_constants, "CONFIG_KEY_SCRATCHPAD", "__renamed")
    assert "has no `__pregel_scratchpad`" in error_with(plugin)
