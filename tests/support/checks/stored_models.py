"""The models that reach a store or a history, with their fields as they are written there."""

import dataclasses
import importlib
import pkgutil

from pydantic import BaseModel

from takeback.effects.base.effect import Effect

LAYERS = ("contract", "store", "effects", "supervision", "activities", "workflows", "interceptors")
STORED_DATACLASSES = ("takeback.effects.sql.postgres.model",)


def stored_models():
    """Pairs of a name and its fields. An effect goes by its kind, which is what the journal has."""
    for layer in LAYERS:
        package = importlib.import_module(f"takeback.{layer}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for name, each in vars(importlib.import_module(found.name)).items():
                if isinstance(each, type) and each.__module__ == found.name:
                    if issubclass(each, BaseModel):
                        yield _kind_of(each) or name, _fields_of(each)
                    elif dataclasses.is_dataclass(each) and found.name in STORED_DATACLASSES:
                        yield name, {field.name for field in dataclasses.fields(each)}


def _kind_of(model):
    return vars(model).get("kind") if issubclass(model, Effect) else None


def _fields_of(model):
    model.model_rebuild()  # Aliases are made only then.
    return {field.alias or name for name, field in model.model_fields.items()}
