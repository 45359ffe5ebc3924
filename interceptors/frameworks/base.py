"""The base class of the framework adapters. By itself, it reads a plain activity as a tool call."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class StepCall:
    """The call that a step makes: a framework's tool call, or a plain activity with its arguments."""

    name: str
    args: Mapping[Any, Any] | Sequence[Any]
    """What the tool was asked, by the name or the position of each parameter. Nothing that differs from run to run."""
    declared_on: Literal["activity", "function", "workflow", "name"] = "activity"
    """Where to look for the declaration of that name. With `name`, only in the plugin's `tools=`."""
    role: Literal["tool", "model", "plumbing"] = "tool"
    """A model call, and the framework's own traffic, are read-only with no declaration."""


def field_of(value: Any, name: str, default: Any = None) -> Any:
    """Read a field of a framework's object, or of the JSON that the object became in a history."""
    if type(value) in (str, int):  # As the arguments of many a plain activity are. `isinstance` is slow in the sandbox.
        return getattr(value, name, default)
    return value.get(name, default) if isinstance(value, Mapping) else getattr(value, name, default)


def is_from(value: object, module: str, name: str) -> bool:
    """Whether a value is of a framework's class, which is not imported to find that out."""
    return any(kind.__name__ == name and kind.__module__.startswith(f"{module}.") for kind in type(value).__mro__)


class Framework:
    """Reads one framework's activities and results.

    These methods run in every protected workflow, so they are deterministic and do not import the framework.
    """

    adds_a_policy = False
    """It gives every activity a retry policy, if only to name the errors that are not retried."""

    def read(self, activity: str, args: Sequence[Any]) -> StepCall | None:
        """Read an activity as a tool call. None if the activity is not this framework's."""
        return StepCall(activity, args)

    def calls_within(self, activity: str, args: Sequence[Any]) -> list[StepCall]:
        """List the tool calls that an activity makes although it is read as one step under another name."""
        return []

    def split(self, activity: str, args: Sequence[Any]) -> list[Sequence[Any]] | None:
        """Split an activity that carries several tool calls into the arguments of one activity for each."""
        return None

    def merge(self, results: list[Any]) -> Any:
        """Merge the results of a split activity's parts into the result that it would have had."""
        raise NotImplementedError("A framework that splits must also merge.")

    def unwrap(self, result: Any) -> Any:
        """Extract what the tool returned from the activity's result."""
        return result

    def tool_succeeded(self, result: Any) -> bool:
        """Whether the tool succeeded. Some frameworks return its error from an activity that succeeded."""
        return True

    def wrap(self, args: Sequence[Any], result: Any) -> Any:
        """Build the JSON of an activity's result from the JSON that a person gave for the tool."""
        return result

    def refusal(self, activity: str, args: Sequence[Any], words: str) -> Any:
        """Build the JSON of a result that tells the model that its call was not made. None if it is no model's call."""
        return None

    def adapt_result(self, args: Sequence[Any], result: Any) -> Any:
        """Adapt an earlier call's result, so that it answers this call."""
        return result

    def answers_a_model(self, activity: str, tools_offered: Collection[str]) -> bool:
        """Whether the result only goes to a model, so that words can stand in where a person gave none."""
        return activity in tools_offered

    def add_note(self, args: Sequence[Any], note: str) -> Sequence[Any]:
        """Return a model call's arguments with a note added for the model. Those given are not changed."""
        return args

    def tools_offered(self, args: Sequence[Any], activities: Collection[str]) -> dict[str, bool]:
        """List the tools in a model call, each with whether the journal sees its calls, as activities."""
        return {}

    def tools_listed(self, result: Any) -> Iterable[str]:
        """List the tools that a server names in a result. Their calls will be activities."""
        return ()

    def functions_of(self, plugin: object) -> Mapping[str, Callable[..., Any]]:
        """Find the users' functions behind the activities that a Temporal plugin made, by name.

        This and the methods below are called as a worker starts.
        """
        return {}

    def tools_in(self, value: object) -> Iterable[tuple[str, object]]:
        """List the names and the functions of the tools in a value, such as a tool or an agent."""
        return ()

    def unseen_in(self, plugin: object) -> Iterable[str]:
        """List what a Temporal plugin runs in workflow code, where the journal cannot see it."""
        return ()

    def carries_tools(self, plugin: object) -> bool:
        """Whether a Temporal plugin calls plain functions as tools."""
        return False
