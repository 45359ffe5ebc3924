"""Every use of a private name of LangGraph and of temporalio-langgraph.

When their upper bounds in pyproject.toml are raised, this is the module to check. It imports neither of them.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from inspect import getclosurevars
from typing import Any

from takeback.contract.library_checks import Library

_PACKAGE = "temporalio.langgraph"
_SCRATCHPAD_KEY = "__pregel_scratchpad"


def _version(name: str) -> str:
    from importlib.metadata import version

    return version(name)


def _integration() -> Library:
    return Library("temporalio-langgraph", _version("temporalio-langgraph"), ">=0.1,<0.2")


def _langgraph() -> Library:
    return Library("langgraph", _version("langgraph"), ">=1.2,<1.4")


def is_from_integration(value: object) -> bool:
    """Whether the value's class, or one of its bases, is temporalio-langgraph's."""
    return any(kind.__module__.startswith(_PACKAGE) for kind in type(value).__mro__)


def check_config_keys() -> None:
    """Raise, as a worker starts, if the key that `is_resuming` reads has gone. Workflow code could not tell."""
    constants = sys.modules.get("langgraph._internal._constants")
    if getattr(constants, "CONFIG_KEY_SCRATCHPAD", None) != _SCRATCHPAD_KEY:
        raise _langgraph().lacks(_SCRATCHPAD_KEY)


def user_function(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Find the user's function in one of the integration's wrappers, which keeps it only in a closure."""
    function: Callable[..., Any] | None = getclosurevars(wrapper).nonlocals.get("func")
    if function is None and wrapper.__module__.startswith(_PACKAGE):
        raise _integration().lacks(f"{wrapper.__qualname__}.func")
    return wrapper if function is None else function


def nodes_of(plugin: Any) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Yield each node of a LangGraphPlugin's graphs: its name as an activity, and the wrapper that runs it."""
    for interceptor in filter(is_from_integration, plugin.interceptors):
        langgraph = _langgraph()
        for graph_name, graph in _integration().get(interceptor, "_graphs").items():
            for name, node in graph.nodes.items():
                yield f"{graph_name}.{name}", langgraph.get(node, "runnable.afunc")


def is_resuming(config: Mapping[str, Any]) -> bool:
    """Whether a node's config carries the answer to an interrupt."""
    scratchpad = config.get("configurable", {}).get(_SCRATCHPAD_KEY, {})
    return bool(scratchpad.get("resume")) or scratchpad.get("null_resume") is not None


def sent_tool_call(node_input: object) -> Any:
    """The tool call that a prebuilt agent has sent to a ToolNode together with its state. None for any other input."""
    if isinstance(node_input, Mapping) and node_input.get("__type") == "tool_call_with_context":
        return node_input["tool_call"]
    return None
