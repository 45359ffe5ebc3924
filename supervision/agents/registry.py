"""Which adapter an agent's settings call for."""

import importlib

from takeback.supervision.agents.adapter import Adapter, Start


def adapter_for(start: Start) -> Adapter:
    """Only the one that is needed is imported."""
    name = start.settings.adapter or "described"
    kind: type[Adapter] = getattr(importlib.import_module(f"{__package__}.{name}"), name.capitalize())
    return kind(start)
