"""Fitting a result for a model: plain JSON, with no known secret, and small enough for its context."""

import json
from dataclasses import dataclass
from typing import Any

from takeback.contract.json_type import Json
from takeback.contract.text import REDACTED

LARGEST = 40_000
"""Characters of JSON."""
_DEEPEST = 50
_LIMITS = ((LARGEST, 1000), (30_000, 200), (8000, 200), (2000, 100), (600, 40), (200, 10), (100, 3), (100, 0))


@dataclass
class _Trimmer:
    secrets: list[str]
    longest_text: int
    most_items: int
    has_cut: bool = False

    def trim(self, value: object, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            self.has_cut = True
            return "[… nested too deeply …]"
        if isinstance(value, dict):
            # The keys near the top are the tool's own.
            keys = self._first(list(value)) if depth and len(value) > 30 else value
            return {self._text(str(key)): self.trim(value[key], depth + 1) for key in keys}
        if isinstance(value, list | tuple):
            return [self.trim(each, depth + 1) for each in self._first(list(value))]
        if isinstance(value, bytes | memoryview):
            return self._text(f"\\x{value.hex()}")
        is_json = value is None or isinstance(value, int) or (isinstance(value, float) and value - value == 0)
        return value if is_json else self._text(str(value))

    def _first(self, items: list[Any]) -> list[Any]:
        self.has_cut |= len(items) > self.most_items
        return items[: self.most_items]

    def _text(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, REDACTED)
        if (excess := len(text) - self.longest_text) > 0:
            half = self.longest_text // 2
            self.has_cut = True
            text = f"{text[:half]}[… {excess:,} characters left out …]{text[-half:]}"
        return text.encode(errors="backslashreplace").decode()


def fit(result: Json, secrets: list[str]) -> Json:
    for longest_text, most_items in _LIMITS:
        trimmer = _Trimmer(secrets, longest_text, most_items)
        fitted: Json = trimmer.trim(result)
        if len(as_text(fitted)) <= LARGEST:
            break
    return {**fitted, "truncated": True} if trimmer.has_cut else fitted


def as_text(result: Json) -> str:
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"))
