"""The adapter for LangGraph, through temporalio-langgraph.

An activity is a node or a task, and a node may carry many tool calls.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from takeback.contract.plugin.declarations import step_of
from takeback.interceptors.frameworks import langgraph_internals
from takeback.interceptors.frameworks.base import Framework, StepCall, field_of, is_from
from takeback.workflows.sdk import internals

# A node between the model and its tools gets the same state as they do, so only the customary name tells them apart.
_TOOL_NODE = ".tools"


class LangGraphNodes(Framework):
    """Reads any node or task as one step."""

    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        if not _is_node(args):
            return None
        positional = {index: _without_ids(value) for index, value in enumerate(field_of(args[0], "args"))}
        named = {name: value for name, value in field_of(args[0], "kwargs").items() if name != "config"}
        return StepCall(activity, {**positional, **named})

    def calls_within(self, activity: str, args: Sequence[Any]) -> list[StepCall]:
        calls = _tool_calls(args) if _runs_tools(activity, args) else []
        return [StepCall(call["name"], call["args"], "function") for call in calls]

    def unwrap(self, result: Any) -> Any:
        return _update(result)

    def tool_succeeded(self, result: Any) -> bool:
        return field_of(result, "langgraph_interrupts") is None

    def wrap(self, args: Sequence[Any], result: Any) -> Any:
        return {"result": result}

    def refusal(self, activity: str, args: Sequence[Any], words: str) -> Any:
        return _tool_messages(args, content=words, status="error") if self.calls_within(activity, args) else None

    def answers_a_model(self, activity: str, tools_offered: Collection[str]) -> bool:
        return False

    def add_note(self, args: Sequence[Any], note: str) -> Sequence[Any]:
        messages = _messages(state := _input(args))
        if not messages:
            return args
        # Some providers take system messages only at the top, and nodes expect the newest message to be last.
        top = next((i for i, message in enumerate(messages) if field_of(message, "type") != "system"), len(messages))
        with_note = [*messages[:top], {"type": "system", "content": note}, *messages[top:]]
        return _with_input(args, _with(state, messages=with_note))

    def functions_of(self, plugin: object) -> Mapping[str, Callable[..., Any]]:
        if not langgraph_internals.is_from_integration(plugin):
            return {}
        langgraph_internals.check_config_keys()
        by_name = {internals.activity_name(each): each for each in field_of(plugin, "activities")}
        return {name: langgraph_internals.user_function(each) for name, each in by_name.items() if name}

    def unseen_in(self, plugin: object) -> Iterable[str]:
        if not langgraph_internals.is_from_integration(plugin):
            return
        activities = self.functions_of(plugin)
        for name, wrapper in langgraph_internals.nodes_of(plugin):
            if name not in activities:
                declared = step_of(langgraph_internals.user_function(wrapper))
                if not (declared and declared.effect == "read_only"):
                    yield name

    def carries_tools(self, plugin: object) -> bool:
        return langgraph_internals.is_from_integration(plugin)


class LangGraphTools(Framework):
    """Reads the tool calls of a ToolNode, or of a node named `tools` whose state ends with some."""

    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        calls = _tool_calls(args) if _is_tool_node(activity, args) else []
        return StepCall(calls[0]["name"], calls[0]["args"], "function") if calls else None

    def split(self, activity: str, args: Sequence[Any]) -> list[Sequence[Any]] | None:
        given = _input(args)
        calls = _tool_calls(args)
        if len(calls) < 2:
            return None
        if _sent_calls(given):
            return [_with_input(args, [call]) for call in calls]
        *earlier, last = _messages(given)
        return [_with_input(args, _with(given, messages=[*earlier, _with(last, tool_calls=[call])])) for call in calls]

    def merge(self, results: list[Any]) -> Any:
        for result in results:
            if not isinstance(_update(result), Mapping):
                return result  # An interrupt, which stops the whole node.
        update = {key: value for result in results for key, value in _update(result).items()}
        # A node that returns its whole state would replace the model's message with the one made for the part.
        messages = [message for result in results for message in _messages(_update(result))]
        update["messages"] = [message for message in messages if not field_of(message, "tool_calls")]
        if commands := [result for result in results if result.langgraph_command]:
            return _with(commands[-1], langgraph_command={**commands[-1].langgraph_command, "update": update})
        return _with(results[0], result=update)

    def unwrap(self, result: Any) -> Any:
        content = field_of(_answer(result), "content")
        # A ToolMessage holds any other result as JSON.
        with suppress(TypeError, ValueError):
            if isinstance(value := json.loads(content), dict | list):
                return value
        return content

    def tool_succeeded(self, result: Any) -> bool:
        return field_of(result, "langgraph_interrupts") is None and field_of(_answer(result), "status") != "error"

    def wrap(self, args: Sequence[Any], result: Any) -> Any:
        return _tool_messages(args, content=result if isinstance(result, str) else json.dumps(result))

    def refusal(self, activity: str, args: Sequence[Any], words: str) -> Any:
        return _tool_messages(args, content=words, status="error")

    def adapt_result(self, args: Sequence[Any], result: Any) -> Any:
        # The model has asked again under a new id, and its provider refuses an answer to the old one.
        if answer := _answer(result):
            answer["tool_call_id"] = _tool_calls(args)[0]["id"]
        return result

    def answers_a_model(self, activity: str, tools_offered: Collection[str]) -> bool:
        return True

    def tools_in(self, value: Any) -> Iterable[tuple[str, object]]:
        if is_from(value, "langchain_core", "BaseTool"):
            yield from ((value.name, field_of(value, each)) for each in ("func", "coroutine"))


def _is_node(args: Sequence[Any]) -> bool:
    return len(args) == 1 and field_of(args[0], "langgraph_config") is not None


def _runs_tools(activity: str, args: Sequence[Any]) -> bool:
    return _is_node(args) and (activity.endswith(_TOOL_NODE) or bool(_sent_calls(_input(args))))


def _is_tool_node(activity: str, args: Sequence[Any]) -> bool:
    if not _runs_tools(activity, args):
        return False
    # Each part would get the answer to an interrupt, so one approval would pass for all. The node then stays whole.
    is_resuming = langgraph_internals.is_resuming(field_of(args[0], "langgraph_config"))
    return len(_tool_calls(args)) < 2 or not is_resuming


def _input(args: Sequence[Any]) -> Any:
    return next(iter(field_of(args[0], "args")), None)


def _with_input(args: Sequence[Any], value: Any) -> Sequence[Any]:
    return [_with(args[0], args=(value, *field_of(args[0], "args")[1:]))]


def _with(value: Any, **fields: Any) -> Any:
    if isinstance(value, Mapping):
        return {**value, **fields}
    changed = copy(value)
    vars(changed).update(fields)
    return changed


def _messages(state: Any) -> list[Any]:
    messages = field_of(state, "messages")
    return list(messages) if isinstance(messages, list | tuple) else [messages] if field_of(messages, "type") else []


def _sent_calls(given: Any) -> list[Any]:
    if (call := langgraph_internals.sent_tool_call(given)) is not None:
        return [call]
    return given if isinstance(given, list) and all(field_of(call, "type") == "tool_call" for call in given) else []


def _tool_calls(args: Sequence[Any]) -> list[Any]:
    messages = _messages(given := _input(args))
    return _sent_calls(given) or (messages and field_of(messages[-1], "tool_calls")) or []


def _tool_messages(args: Sequence[Any], **fields: str) -> Any:
    """Build the JSON of a tool node's result, with the same answer to each of its calls."""
    answers = [
        {"type": "tool", "name": call["name"], "tool_call_id": call["id"], **fields} for call in _tool_calls(args)
    ]
    return {"result": {"messages": answers}}


def _update(result: Any) -> Any:
    command = field_of(result, "langgraph_command")
    return command["update"] or {} if command else field_of(result, "result")


def _answer(result: Any) -> Any:
    return next(
        (message for message in reversed(_messages(_update(result))) if field_of(message, "tool_call_id")), None
    )


def _without_ids(state: Any) -> Any:
    """Strip messages of their ids and token counts, which are new each time that they are made."""
    if not (messages := _messages(state)):
        return state
    fields = state if isinstance(state, Mapping) else vars(state)
    return {**fields, "messages": [_stable_fields(message) for message in messages]}


def _stable_fields(message: Any) -> Any:
    if field_of(message, "type") is None:
        return message
    calls = [{"name": call["name"], "args": call["args"]} for call in field_of(message, "tool_calls") or ()]
    return {"type": field_of(message, "type"), "content": field_of(message, "content"), "tool_calls": calls}
