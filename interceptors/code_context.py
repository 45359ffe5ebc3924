"""Tracks which of a protected workflow's code is running: its main method, a handler, or takeback's own."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from takeback.contract.plugin.step_log import MAIN


class CheckpointSetter(Protocol):
    def checkpoint(self, owner: int, label: str) -> None: ...


@dataclass(eq=False)
class CodeContext:
    """One pass through the main method or a handler, with the tasks that it starts."""

    run: CheckpointSetter | None
    owner: int = MAIN
    acted: bool = False
    discarded: bool = False
    """Steps that it relied on were undone. It is being unwound, and none of its calls starts."""
    task: "asyncio.Task[Any] | None" = None
    """Set while the user's code is being awaited."""


TAKEBACK_CODE = CodeContext(None)
current_context: ContextVar[CodeContext | None] = ContextVar("takeback.code_context", default=None)
drives_step = ContextVar("takeback.drives_step", default=False)
"""True in the task that takeback starts, from within the user's code, for each step."""


def is_users_code() -> bool:
    return current_context.get() is not TAKEBACK_CODE and not drives_step.get()


def checkpoint(label: str) -> None:
    """In workflow code: set the point that a bare rollback returns to. It does nothing in an unprotected run."""
    current = current_context.get()
    if current and current.run and not current.discarded:
        current.run.checkpoint(current.owner, str(label))
