"""The error that workflow code gets for a step that was not approved."""

from temporalio.exceptions import ApplicationError

from takeback.workflows.sdk.error_types import KnownByType


class Rejected(ApplicationError, metaclass=KnownByType):
    """A step that needs approval has not run: a person has rejected it, or nobody has approved it in time."""

    def __init__(self, message: str, by: str | None = None, reason: str | None = None, expired: bool = False) -> None:
        details = {"by": by, "reason": reason, "expired": expired}
        super().__init__(message, details, type=Rejected.error_type, non_retryable=True)
        self.by = by
        self.reason = reason
        self.expired = expired


def with_own_class(error: BaseException) -> BaseException:
    """Make a `Rejected` again of one that was stored, which Temporal reads as a plain `ApplicationError`."""
    return Rejected(error.message, **error.details[0]) if isinstance(error, Rejected) else error
