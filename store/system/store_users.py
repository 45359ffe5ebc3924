"""What a tracer must know to guard the store: where that is, and which processes have takeback's code in them."""

import os
from functools import cache

from takeback.store.system.tracer_requests import ask_tracer

USES_STORE = "uses the store"


@cache
def announce_use_of_store() -> None:
    ask_tracer(USES_STORE)


def real_folders_of(home: str) -> dict[str, str]:
    """Map each folder that holds a part of a home to its name in there. A part may be a link to another disk."""
    names = ("store/packs/", "store/", "services/", "")
    return {f"{os.path.realpath(f'{home}/{name}')}/": name for name in names}
