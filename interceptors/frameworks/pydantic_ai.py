"""The adapter for Pydantic AI, through its TemporalDurability. One activity carries every tool of a toolset."""

import re
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from typing import Any

from takeback.interceptors.frameworks.base import Framework, StepCall, field_of, is_from

_TOOL_CALLS = ("__call_tool", "__call_tool__child_workflow")
_MODEL_CALLS = ("__model_request", "__model_request_stream")
_PLUMBING = re.compile(
    r"__(get_tools|get_instructions|validate_args|event_stream_handler"
    r"|model_(count_tokens|compact_messages|cancel_suspended_response))$"
)
_RETURNS = ("tool_return", "tool_content_result", "tool_return_with_raw_content")
_WORKSPACE_READS = ("read_bytes", "stat", "list_dir", "exists", "realpath")
_HARMLESS_TOOLS = ("web_search", "x_search", "web_fetch", "file_search", "tool_search", "image_generation", "advisor")


class PydanticAITools(Framework):
    adds_a_policy = True

    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        if not (activity.startswith("agent__") and activity.endswith(_TOOL_CALLS) and args):
            return None
        # A `prepare` function may have renamed the tool for the model.
        name = field_of(args[0], "original_name") or field_of(args[0], "name")
        is_remote = "__mcp_server__" in activity
        return StepCall(name, field_of(args[0], "tool_args"), "name" if is_remote else "function") if name else None

    def unwrap(self, result: Any) -> Any:
        kind, value = field_of(result, "kind"), field_of(result, "result")
        is_tool_return = kind == "tool_return" and field_of(value, "kind") == "tool-return"
        return field_of(value, "return_value") if is_tool_return or kind == "tool_return_with_raw_content" else value

    def tool_succeeded(self, result: Any) -> bool:
        # ModelRetry, ToolFailed and a request for approval all come back from an activity that succeeded.
        return field_of(result, "kind") in _RETURNS

    def wrap(self, args: Sequence[Any], result: Any) -> Any:
        return {"kind": "tool_return", "result": result}

    def refusal(self, activity: str, args: Sequence[Any], words: str) -> Any:
        return {"kind": "tool_failed", "message": words}

    def answers_a_model(self, activity: str, tools_offered: Collection[str]) -> bool:
        return True

    def tools_in(self, value: Any) -> Iterable[tuple[str, object]]:
        inner: list[Any] = []
        if is_from(value, "pydantic_ai", "Tool"):
            yield value.name, value.function
        elif is_from(value, "pydantic_ai", "FunctionToolset"):
            inner += value.tools.values()
        elif is_from(value, "pydantic_ai", "AbstractAgent"):
            for toolset in value.toolsets:
                toolset.apply(inner.append)
        for each in inner:
            yield from self.tools_in(each)

    def carries_tools(self, plugin: object) -> bool:
        return any(kind.__module__ == "pydantic_ai.durable_exec.temporal" for kind in type(plugin).__mro__)


class PydanticAI(Framework):
    """Reads all of Pydantic AI's activities but its tool calls."""

    adds_a_policy = True

    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        if not (activity.startswith("agent__") and args):
            return None
        if activity.endswith(_MODEL_CALLS):
            return StepCall(activity, {}, role="model")
        if _PLUMBING.search(activity):
            return StepCall(activity, {key: field_of(args[0], key) for key in ("name", "tool_args")}, role="plumbing")
        if "__capability__" not in activity:
            return None
        # Beside what was asked, the request holds the run's context, with its ids and times.
        if call := field_of(args[0], "call"):
            return StepCall(activity, {"call": call}, role="plumbing" if _only_reads(call) else "tool")
        return StepCall(activity, field_of(args[0], "arguments") or {})

    def add_note(self, args: Sequence[Any], note: str) -> Sequence[Any]:
        from pydantic_ai.messages import InstructionPart

        if not hasattr(args[0], "model_request_parameters"):
            return args
        request = copy(args[0])
        parameters = request.model_request_parameters = copy(request.model_request_parameters)
        parameters.instruction_parts = [*(parameters.instruction_parts or ()), InstructionPart(note, dynamic=True)]
        return [request, *args[1:]]

    def tools_offered(self, args: Sequence[Any], activities: Collection[str]) -> dict[str, bool]:
        parameters = field_of(args[0], "model_request_parameters")
        native = [field_of(tool, "kind") for tool in field_of(parameters, "native_tools") or ()]
        return {
            **{kind: False for kind in native if kind not in _HARMLESS_TOOLS},
            **{tool.name: _is_durable(tool) for tool in field_of(parameters, "function_tools") or ()},
        }


def _only_reads(workspace_call: Any) -> bool:
    return field_of(workspace_call, "method") in _WORKSPACE_READS


def _is_durable(tool: Any) -> bool:
    setting = (tool.metadata or {}).get("temporal")
    return tool.kind != "external" and (tool.durable if setting is None else setting) is not False
