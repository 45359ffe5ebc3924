"""The error for an optional library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.contract.errors import TakebackError


class MissingExtra(TakebackError, ImportError):
    pass


def how_to_add(extra: str) -> str:
    """Say how to install an extra. It is never by name: on PyPI, that could be anybody's package."""
    return (
        f"Install takeback[{extra}] from its checkout: `pip install '.[{extra}]'` in this environment, "
        "or `pipx install --force '.[all]'` if pipx installed the command."
    )


@contextmanager
def needing(extra: str, feature: str = "This") -> Iterator[None]:
    """Turn a failed import of an extra's library into `MissingExtra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        reason = f"{feature} needs {error.name}, which comes with the extra `{extra}`. {how_to_add(extra)}"
        raise MissingExtra("missing_extra", reason) from None
