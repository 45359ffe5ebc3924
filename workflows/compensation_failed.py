"""The error of a workflow or an update that has failed, and whose steps could not all be compensated."""

from collections.abc import Sequence

from temporalio.exceptions import ApplicationError

from takeback.contract.model.journal import Action
from takeback.contract.text import clean, some
from takeback.workflows.sdk.error_types import KnownByType

_MOST_LISTED = 100


class CompensationFailed(ApplicationError, metaclass=KnownByType):
    """A failure after which a step still stands, because its compensation is owed or has failed for good.

    Temporal wraps it, as it does every error: test with `isinstance(error.cause, CompensationFailed)`. Its own `cause`
    is the first error. `details[0]` lists the steps, each with `actionId`, `label`, `problem` and `owed`.
    """

    def __init__(self, first: BaseException, first_in_words: str, left: Sequence[Action]) -> None:
        named = some(f"{action.id} ({action.label}){', which is owed' * action.owed}" for action in left)
        listed = [
            {"actionId": action.id, "label": action.label, "problem": action.problem, "owed": action.owed}
            for action in left[:_MOST_LISTED]
        ]
        message = clean(f"Not compensated: {named}. The first error was: {first_in_words}")
        # Another attempt at the workflow would do again what still stands.
        super().__init__(message, listed, type=CompensationFailed.error_type, non_retryable=True)
        self.__cause__ = first
