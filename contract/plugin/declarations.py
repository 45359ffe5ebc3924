"""The decorators with which users say what their steps do. A worker checks them as it starts.

They only mark, except that `approve=` wraps a function.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload
from weakref import WeakValueDictionary

from takeback.contract.plugin.guarded_functions import guarded
from takeback.contract.policy.settings import DEFAULT_MAX_RETRIES

if TYPE_CHECKING:
    from temporalio.common import RetryPolicy

T = TypeVar("T")
Duration = timedelta | str

_STEP = "__takeback_step__"
_RUN = "__takeback_run__"
_HOOK = "__takeback_hook__"
_marked: "WeakValueDictionary[str, Any]" = WeakValueDictionary()


class Journaled(Enum):
    JOURNALED = "takeback.journaled"


journaled = Journaled.JOURNALED
"""As a step's `undo`: all that the step does goes through tracked clients."""


@dataclass
class Call:
    """One call of a step, as its compensation, its `approve` function and the `on_revert` hook get it."""

    args: dict[str, Any] = field(default_factory=dict)
    """By the names of the step's parameters."""
    result: Any = None
    completed: bool = False
    """If false, the step failed or was cut off: it has no result, and may or may not have had its effect."""
    key: str = ""
    """What `current_key()` gave in the step."""
    saved: Any = None
    """What the step gave to `remember()`."""
    name: str = ""
    label: str = ""
    update_id: str | None = None
    """The update whose handler made the call."""


Approve = bool | Callable[[Call], object]
"""Whether a person must approve a step first: always, or if a pure function of its call says so."""


@dataclass(frozen=True)
class StepDeclaration:
    effect: Literal["reversible", "irreversible", "read_only"]
    retry: str
    label: str | None
    undo: Any = None
    undo_timeout: Duration | None = None
    undo_attempts: int | None = None
    undo_retry: Any = field(default=None, hash=False)
    approve: Approve = False

    def __call__(self, target: T) -> T:
        # LangChain's @tool gives an object that holds the function.
        holders = [name for name in ("func", "coroutine") if getattr(target, name, None)]
        if hasattr(target, "__qualname__") or not holders:
            return cast(T, self._declare(target))
        for name in holders:
            vars(target)[name] = self._declare(getattr(target, name))
        return target

    def _declare(self, target: Any) -> Any:
        _mark(target, _STEP, self)
        if self.approve and inspect.isfunction(target):
            _mark(target := guarded(target), _STEP, self)
        return target


@dataclass(frozen=True)
class RunDeclaration:
    on_failure: str
    max_retries: int
    raises: Any
    hold_timeout: Duration | None
    undo_window: Duration

    def __call__(self, target: T) -> T:
        _mark(target, _RUN, self)
        return target


def reversible(
    *,
    undo: Callable[..., Any] | Journaled,
    retry: Literal["safe", "unsafe"] = "unsafe",
    label: str | None = None,
    undo_timeout: Duration | None = None,
    undo_attempts: int | None = None,
    undo_retry: "RetryPolicy | None" = None,
    approve: Approve = False,
) -> StepDeclaration:
    """A step whose effect the activity `undo` takes back. `safe` means that a repeat cannot have the effect twice.

    With `undo=takeback.journaled`, taking back what the step's tracked clients have journaled takes back all of it.
    A compensation that fails is tried again for 12 hours, or as `undo_retry` says. `undo_attempts` only limits that.
    """
    return StepDeclaration("reversible", retry, label, undo, undo_timeout, undo_attempts, undo_retry, approve=approve)


@overload
def irreversible(target: T, /) -> T: ...
@overload
def irreversible(
    *, retry: Literal["safe", "unsafe"] = "unsafe", label: str | None = None, approve: Approve = False
) -> StepDeclaration: ...
def irreversible(
    target: Any = None, /, *, retry: str = "unsafe", label: str | None = None, approve: Approve = False
) -> Any:
    """A step whose effect stays. A rollback names it, and a run that starts again does not repeat it."""
    return _apply(StepDeclaration("irreversible", retry, label, approve=approve), target)


@overload
def read_only(target: T, /) -> T: ...
@overload
def read_only(*, label: str | None = None) -> StepDeclaration: ...
def read_only(target: Any = None, /, *, label: str | None = None) -> Any:
    """Declare that a step changes nothing, so that a revert passes over it."""
    return _apply(StepDeclaration("read_only", "safe", label), target)


@overload
def recoverable(target: T, /) -> T: ...
@overload
def recoverable(
    *,
    on_failure: Literal["escalate", "rollback", "raise"] = "escalate",
    max_retries: int = DEFAULT_MAX_RETRIES,
    raises: type[BaseException] | str | Sequence[type[BaseException] | str] = (),
    hold_timeout: Duration | None = None,
    undo_window: Duration = "7d",
) -> RunDeclaration: ...
def recoverable(
    target: Any = None,
    /,
    *,
    on_failure: str = "escalate",
    max_retries: int = DEFAULT_MAX_RETRIES,
    raises: Any = (),
    hold_timeout: Duration | None = None,
    undo_window: Duration = "7d",
) -> Any:
    """Makes a workflow a run.

    A failed step waits for an operator, for at most `hold_timeout`, unless `raises` names its error.
    With `on_failure="rollback"` none waits, and a failure that ends the workflow compensates first.
    With `on_failure="raise"`, failures, retries and cancels are as in plain Temporal, and only a person reverts.
    """
    return _apply(RunDeclaration(on_failure, max_retries, raises, hold_timeout, undo_window), target)


def on_revert(method: T) -> T:
    """Marks the workflow's method that gets the `Call`s of its handlers once they have been undone."""
    setattr(method, _HOOK, True)
    return method


def step_of(target: object) -> StepDeclaration | None:
    return _own(target, _STEP)  # type: ignore[no-any-return]


def run_of(target: object) -> RunDeclaration | None:
    return getattr(target, _RUN, None)


def hook_of(workflow_class: type) -> str | None:
    return next((name for name in dir(workflow_class) if hasattr(getattr(workflow_class, name, None), _HOOK)), None)


def everything_marked() -> list[Any]:
    """All that is declared in this process, so that a worker knows the steps that run on other workers."""
    return list(_marked.values())


def _own(target: object, attribute: str) -> Any:
    # A subclass may do something else, so it does not inherit what its base does.
    return vars(target).get(attribute) if isinstance(target, type) else getattr(target, attribute, None)


def _apply(declaration: Callable[[Any], Any], target: Any) -> Any:
    if target is not None and not callable(target):
        raise TypeError(f"Give the settings by name, as in label={target!r}.")
    return declaration if target is None else declaration(target)


def _mark(target: Any, attribute: str, declaration: object) -> None:
    setattr(target, attribute, declaration)
    name = f"{target.__module__}.{target.__qualname__}"
    # Temporal's sandbox imports a module again for each workflow. Those copies must not replace the worker's own.
    temporal = sys.modules.get("temporalio.workflow")
    if not (temporal and temporal.unsafe.in_sandbox()):
        _marked[name] = target
