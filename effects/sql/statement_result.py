"""What an engine's `execute` returns to the MCP server."""

from dataclasses import dataclass, field
from typing import Any

MOST_BYTES_KEPT = 10_000_000
"""Once the rows of a result come to this, no more are kept."""


@dataclass
class StatementResult:
    """The first rows of a statement, and how many it changed."""

    columns: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    more: bool = False
    """There are rows beyond the limit."""
    changed: int | None = None
    note: str | None = None
