"""Find the adapter that an agent's settings name."""

import importlib

from takeback.supervision.agents.adapter import Adapter, Start


def adapter_for(start: Start) -> Adapter:
    """Make the adapter for a launch. Only its own module is imported."""
    name = start.settings.adapter
    module = importlib.import_module(f"{__package__}.{name}.adapter" if name else f"{__package__}.custom")
    kind: type[Adapter] = getattr(module, (name or "custom").capitalize())
    return kind(start)
