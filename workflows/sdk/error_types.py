"""Lets `isinstance` recognise takeback's errors after they have passed through Temporal."""

from temporalio.exceptions import ApplicationError


class KnownByType(type):
    """The metaclass of an `ApplicationError` whose type is `takeback.` and its name."""

    @property
    def error_type(cls) -> str:
        return f"takeback.{cls.__name__}"

    def __instancecheck__(cls, error: object) -> bool:
        """Temporal gives a caller a plain `ApplicationError`, whatever class was raised."""
        return isinstance(error, ApplicationError) and error.type == cls.error_type
