"""Each kind of effect, with its inverse. The public ones load on first use."""

import importlib
from types import ModuleType

_PUBLIC = ("cloud", "commands", "http", "mail", "sql")


def __getattr__(name: str) -> ModuleType:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'takeback.effects' has no attribute {name!r}")
    return importlib.import_module(f"takeback.effects.{name}")
