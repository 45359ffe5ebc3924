"""The policy's `[http]` table."""

from typing import Any


def add(earlier: dict[str, Any], table: Any) -> dict[str, Any]:
    return {**earlier, **table}
