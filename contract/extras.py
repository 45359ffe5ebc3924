"""Libraries that only some users need."""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.contract.errors import TakebackError


class MissingExtra(TakebackError, ImportError):
    pass


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put around the imports that an extra brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        reason = (
            f"This needs {error.name}, which comes with the extra `{extra}`. "
            f"Install takeback[{extra}] or takeback[all], as in `pip install '.[{extra}]'` in a checkout."
        )
        raise MissingExtra("missing_extra", reason) from None
