"""The words in braces that a described agent's commands may have."""

import re
from collections.abc import Iterable, Mapping

PLACEHOLDERS = ("prompt", "prompt_file", "conversation", "model")
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")


def used_in(words: Iterable[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def fill(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """In one pass, so that braces in a prompt stay as they are."""
    return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]
