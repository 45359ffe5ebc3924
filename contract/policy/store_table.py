"""The policy's `[store]` table. What is wrong in it stops only what needs that key."""

import difflib
from collections.abc import Callable
from dataclasses import replace

from pydantic import ValidationError

from takeback.contract.policy.settings import HOUSEKEEPING_KEYS, StoreSettings
from takeback.contract.policy.tables import Spelling, StoreTable


def add(
    earlier: StoreSettings, table: object, spelling: Spelling, own: bool, note: Callable[[str], str]
) -> StoreSettings:
    """Put a file's table on top of the settings so far. `note` tells of a fault, and returns its full words."""
    if not isinstance(table, dict):
        words = note(f"{spelling.must_be_table(('store',))}, so it has no effect")
        return replace(earlier, unusable={**earlier.unusable, "retention": words}) if own else earlier
    settings = earlier
    unusable = dict(earlier.unusable)
    for key, value in table.items():
        name = spelling.of(("store", key))
        if key in HOUSEKEEPING_KEYS and not own:
            note(f"{name} has effect only in your own settings file")
        elif key in StoreTable.model_fields:
            try:
                settings = replace(settings, **StoreTable.model_validate({key: value}).given())
                unusable.pop(key, None)
            except ValidationError as error:
                unusable[key] = note(spelling.explain(error, ("store",)))
        elif meant := difflib.get_close_matches(key[:60].lower().replace("-", "_"), StoreTable.model_fields, 1, 0.8):
            # The default must not stand in for a value that somebody meant to set.
            words = note(f"{name} is not a setting (did you mean {meant[0]})")
            would_have_effect = own or meant[0] not in HOUSEKEEPING_KEYS
            if meant[0] not in table and would_have_effect:
                unusable[meant[0]] = words
        elif own and not {"retention", "max_size"} <= table.keys():
            # It may have been meant to keep runs that a default would drop.
            words = note(f"{name} is not a setting (use {', '.join(spelling.keys_of(StoreTable))})")
            unusable.setdefault("max_size" if "retention" in table else "retention", words)
        else:
            spelling.unused.append(name)
    return replace(settings, unusable=unusable)
