"""The error that workflow code gets for a step that was not approved."""

from temporalio.exceptions import ApplicationError

_TYPE = "takeback.Rejected"


class Rejected(ApplicationError):
    """A step that needs approval has not run: a person has rejected it, or nobody has approved it in time."""

    def __init__(self, message: str, by: str | None = None, reason: str | None = None, expired: bool = False) -> None:
        super().__init__(message, {"by": by, "reason": reason, "expired": expired}, type=_TYPE, non_retryable=True)
        self.by = by
        self.reason = reason
        self.expired = expired


def with_own_class(error: BaseException) -> BaseException:
    """Make a `Rejected` again of one that was stored, which Temporal reads as a plain `ApplicationError`."""
    if isinstance(error, ApplicationError) and error.type == _TYPE:
        return Rejected(error.message, **error.details[0])
    return error
