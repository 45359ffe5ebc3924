"""For code that must start quickly, and so cannot import the models."""

from typing import Any

Json = dict[str, Any]
