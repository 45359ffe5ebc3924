"""The warnings that a person should see before trusting a rollback of a workspace."""

import os
import sys
from collections.abc import Iterator, Mapping

from takeback.contract.text import count
from takeback.effects.files.paths import relative
from takeback.store.system.paths import is_within

MOST_NAMED = 8


def about_unprotected(reasons: Mapping[str, str], workspace: str) -> Iterator[str]:
    for path, why in sorted(reasons.items())[:MOST_NAMED]:
        yield f"Not protected: {relative(path, workspace)}, because {why}."
    if len(reasons) > MOST_NAMED:
        yield f"Not protected: {count(len(reasons) - MOST_NAMED, 'more path')}."


def about_installation(workspace: str) -> Iterator[str]:
    if is_within(os.path.realpath(sys.prefix), workspace):
        yield (
            f"takeback is installed inside this workspace ({relative(os.path.realpath(sys.prefix), workspace)}), "
            "so the command could break the tool that undoes it. Install it outside, with `pipx install` "
            "or `uv tool install`."
        )
