"""The words in braces that settings may have: a described agent's placeholders, and references to variables."""

import re
from collections.abc import Iterable, Mapping

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
"""`${NAME}`, which stands for a variable of the run's environment."""
PLACEHOLDERS = ("prompt", "prompt_file", "conversation", "model")
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")


def used_in(words: Iterable[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def fill(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """Replace the placeholders in one pass, so that braces in a prompt stay as they are."""
    return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]
