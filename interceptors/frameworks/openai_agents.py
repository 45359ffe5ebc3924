"""The adapter for the OpenAI Agents SDK, through temporalio-openai-agents.

A tool from `activity_as_tool` is a plain activity.
"""

import inspect
import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from takeback.interceptors.frameworks.base import Framework, StepCall, field_of

_MODEL_CALLS = ("invoke_model_activity", "invoke_model_activity_streaming")
_TOOL_MODULES = ("temporalio.openai_agents.workflow", "temporalio.contrib.openai_agents.workflow")
_HARMLESS_TOOLS = ("FileSearchTool", "WebSearchTool", "ToolSearchTool", "ImageGenerationTool")
# temporalio-mcp's names, and those of the older providers.
_MCP = re.compile(
    r"(?:temporalio\.mcp\..+\.|.+-state(?:less|ful)-)(call-tool|list-|get-prompt|read-res|server-session)"
)


class OpenAIAgents(Framework):
    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        if activity in _MODEL_CALLS:
            return StepCall(activity, {}, role="model")
        if args and type(args[0]).__module__ in ("agents.run_context", "agents.tool_context"):
            # The wrapper around the user's context holds a call id and token counts, which no second pass repeats.
            return StepCall(activity, [args[0].context, *args[1:]])
        return None

    def add_note(self, args: Sequence[Any], note: str) -> Sequence[Any]:
        if not (isinstance(args[0], dict) and "model_settings" in args[0]):
            return args
        instructions = "\n\n".join(filter(None, [args[0].get("system_instructions"), note]))
        return [{**args[0], "system_instructions": instructions}, *args[1:]]

    def tools_offered(self, args: Sequence[Any], activities: Collection[str]) -> dict[str, bool]:
        offered = {}
        for tool in field_of(args[0], "tools") or ():
            kind, config = type(tool).__name__, field_of(tool, "tool_config")
            if kind not in _HARMLESS_TOOLS:
                name = field_of(tool, "name") or field_of(config, "name") or field_of(config, "server_label") or kind
                offered[name] = kind == "FunctionToolInput" and name in activities
        return offered


def is_tool_call() -> bool:
    """Whether the activity that is being started is the call of a tool from `activity_as_tool`.

    Only the caller tells: the workflow's own code may start the same activity with the very same options. That code
    must get an error for a rejection, and not words that it would take for the result.
    """
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") not in _TOOL_MODULES:
        frame = frame.f_back
    return frame is not None


class McpServers(Framework):
    """Reads the calls to an MCP server, where one activity carries every tool."""

    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        if not (match := _MCP.match(activity)):
            return None
        request = args[0] if args else None
        name = field_of(request, "tool_name") or field_of(request, "name")
        if match[1] == "call-tool":
            return StepCall(name, field_of(request, "arguments") or {}, "name") if name else None
        return StepCall(
            activity, {key: field_of(request, key) for key in ("name", "arguments", "uri")}, role="plumbing"
        )

    def unwrap(self, result: Any) -> Any:
        structured = _either(result, "structured_content", "structuredContent")
        if structured is not None:
            # A server wraps what is not an object.
            is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
            return structured["result"] if is_wrapped else structured
        texts = [field_of(block, "text") for block in field_of(result, "content") or ()]
        if len(texts) != 1 or texts[0] is None:
            return result
        with suppress(ValueError):
            if isinstance(value := json.loads(texts[0]), dict | list):
                return value
        return texts[0]

    def tool_succeeded(self, result: Any) -> bool:
        return not _either(result, "is_error", "isError")

    def wrap(self, args: Sequence[Any], result: Any) -> Any:
        text = result if isinstance(result, str) else json.dumps(result)
        structured = result if isinstance(result, dict) else {"result": result}
        return {"content": [{"type": "text", "text": text}], "structuredContent": structured}

    def refusal(self, activity: str, args: Sequence[Any], words: str) -> Any:
        return {"content": [{"type": "text", "text": words}], "isError": True}

    def answers_a_model(self, activity: str, tools_offered: Collection[str]) -> bool:
        return "call-tool" in activity

    def tools_listed(self, result: Any) -> Iterable[str]:
        return [
            field_of(tool, "name") for tool in (result if isinstance(result, list) else field_of(result, "tools") or ())
        ]


def _either(result: Any, name: str, older_name: str) -> Any:
    """Read a field that MCP 2 has renamed, by its new name first.

    Under MCP 2, fastmcp answers to the older name by an import, which the sandbox refuses.
    """
    value = field_of(result, name, ...)
    return field_of(result, older_name) if value is ... else value
