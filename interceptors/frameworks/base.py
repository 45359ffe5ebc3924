"""How an activity call reads as a tool call. The base class is the reading of a plain activity."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ToolCall:
    name: str
    args: Mapping[Any, Any] | Sequence[Any]
    """What the tool was asked, by the name or the position of each parameter. Nothing that differs from run to run."""
    declared_on: Literal["activity", "function", "workflow", "name"] = "activity"
    """Where to look for the declaration of that name. With `name`, only in the plugin's `tools=`."""
    role: Literal["tool", "model", "plumbing"] = "tool"
    """A model call, and the framework's own traffic, are read-only with no declaration."""


def field_of(value: Any, name: str, default: Any = None) -> Any:
    """A field of a framework's object, or of the JSON that the object became on its way through a history."""
    if type(value) in (str, int):  # As the arguments of many a plain activity are. `isinstance` is slow in the sandbox.
        return getattr(value, name, default)
    return value.get(name, default) if isinstance(value, Mapping) else getattr(value, name, default)


class Framework:
    """Deterministic, and without importing the framework: these methods run in every protected workflow."""

    def read(self, activity: str, args: Sequence[Any]) -> ToolCall | None:
        """None if the activity is not this framework's."""
        return ToolCall(activity, args)

    def split(self, activity: str, args: Sequence[Any]) -> list[Sequence[Any]] | None:
        """For an activity that carries several tool calls, the arguments of one activity for each."""
        return None

    def merge(self, results: list[Any]) -> Any:
        """The result that the activity would have had, from those of its parts."""
        raise NotImplementedError("A framework that splits must also merge.")

    def unwrap(self, result: Any) -> Any:
        """What the tool returned, from the activity's result."""
        return result

    def did_its_work(self, result: Any) -> bool:
        """False where a tool's error comes back as the result of an activity that succeeded."""
        return True

    def wrap(self, args: Sequence[Any], result: Any) -> Any:
        """The JSON of an activity's result, from the JSON that a person gave for the tool."""
        return result

    def fit(self, args: Sequence[Any], result: Any) -> Any:
        """An earlier call's result, as the answer to this call."""
        return result

    def answers_a_model(self, activity: str, tools_offered: Collection[str]) -> bool:
        """Whether the result only goes to a model, so that words can stand in where a person gave none."""
        return activity in tools_offered

    def tell(self, args: Sequence[Any], note: str) -> Sequence[Any]:
        """A model call's arguments with a note for the model. Those given are left as they are."""
        return args

    def tools_offered(self, args: Sequence[Any], activities: Collection[str]) -> dict[str, bool]:
        """The tools in a model call, and for each whether its calls are activities, which the journal sees."""
        return {}

    def tools_listed(self, result: Any) -> Iterable[str]:
        """From a result of the framework's own traffic: a server's tools, whose calls will be activities."""
        return ()

    def functions_of(self, plugin: object) -> Mapping[str, Callable[..., Any]]:
        """As a worker starts: the users' functions behind the activities that a Temporal plugin made, by name."""
        return {}

    def unseen_in(self, plugin: object) -> Iterable[str]:
        """As a worker starts: what a Temporal plugin runs in workflow code, where the journal cannot see it."""
        return ()

    def carries_tools(self, plugin: object) -> bool:
        """As a worker starts: whether a Temporal plugin calls plain functions as tools."""
        return False
