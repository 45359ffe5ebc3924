"""The type of a JSON object. It stands apart so that code which must start quickly need not import the models."""

from typing import Any

Json = dict[str, Any]
