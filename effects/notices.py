"""What a person should know about a workspace before trusting a rollback of it."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from takeback.contract.text import count
from takeback.effects.describe import relative
from takeback.store.capture import Capture
from takeback.store.locks import is_within

MOST_NAMED = 8


def about_unprotected(reasons: Mapping[str, str], workspace: str) -> Iterator[str]:
    for path, why in sorted(reasons.items())[:MOST_NAMED]:
        yield f"Not protected: {relative(path, workspace)}, because {why}."
    if len(reasons) > MOST_NAMED:
        yield f"Not protected: {count(len(reasons) - MOST_NAMED, 'more path')}."


def about_capture(found: Capture, workspace: str, environment: Mapping[str, str]) -> Iterator[str]:
    yield from about_unprotected(found.unprotected, workspace)
    for git_dir in sorted(_git_folders(found, workspace, environment))[:MOST_NAMED]:
        if not any(is_within(git_dir, root) for root in found.snapshot.roots):
            yield f"Not protected: git history in {git_dir}, outside the workspace. `takeback track` adds it."


def about_installation(workspace: str) -> Iterator[str]:
    if is_within(os.path.realpath(sys.prefix), workspace):
        yield (
            f"takeback is installed inside this workspace ({relative(os.path.realpath(sys.prefix), workspace)}), "
            "so the command could break the tool that undoes it. Install it outside, with `pipx install` "
            "or `uv tool install`."
        )


def _git_folders(found: Capture, workspace: str, environment: Mapping[str, str]) -> set[str]:
    candidates = (folder / ".git" for folder in (Path(workspace), *Path(workspace).parents))
    nearest = next((str(path) for path in candidates if os.path.isfile(path) or os.path.exists(path / "HEAD")), None)
    named = environment.get("GIT_DIR")
    places = [*found.git_pointers, nearest, named and os.path.join(workspace, named)]
    return {_resolve(place) for place in places if place}


def _resolve(place: str) -> str:
    """Follow a `.git` file to its folder, and a worktree's folder to the repository that it belongs to."""
    with suppress(OSError, ValueError):
        if os.path.isfile(place):
            place = os.path.join(os.path.dirname(place), _first_line(place).removeprefix("gitdir:").strip())
        if os.path.isfile(f"{place}/commondir"):
            place = os.path.join(place, _first_line(f"{place}/commondir"))
    return os.path.realpath(place)


def _first_line(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.readline(4096)).replace("\0", "").strip()
