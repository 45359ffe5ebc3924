"""Reading another library's private names, with a clear error when a release has dropped one.

Each library's private names are used in one module, which makes a `Library` for it. See CONTRIBUTING.md.
"""

from dataclasses import dataclass
from typing import Any

from takeback.contract.errors import TakebackError


@dataclass(frozen=True)
class Library:
    name: str
    """As pip knows it."""
    installed: str
    supported: str
    """The range in pyproject.toml, such as ">=1.38,<1.39"."""

    def get(self, owner: object, path: str) -> Any:
        """The attribute of `owner` at a dotted path."""
        for name in path.split("."):
            try:
                owner = getattr(owner, name)
            except AttributeError:
                raise self.lacks(path) from None
        return owner

    def require(self, owner: object, *paths: str) -> None:
        """Check ahead of time for attributes that will be read or replaced later."""
        for path in paths:
            self.get(owner, path)

    def lacks(self, name: str) -> TakebackError:
        """The error for a private name that has gone."""
        return TakebackError(
            "unsupported_version",
            f"{self.name} {self.installed} is installed, and has no `{name}`, which takeback needs. "
            f"takeback supports {self.name}{self.supported}: run `pip install '{self.name}{self.supported}'`.",
        )
