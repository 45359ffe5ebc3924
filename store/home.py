"""The home: the folder that holds all of takeback's local state."""

import os
import secrets
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store import disk_reserve
from takeback.store.system.atomic_files import make_folder, read_json, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.store_users import announce_use_of_store

FORMAT = 2


@dataclass(frozen=True)
class Home:
    path: Path
    owner: Path | None = field(default=None, compare=False, repr=False)
    """The folder of the run or step for which blobs are stored through this home. They are kept as long as it is."""

    def __post_init__(self) -> None:
        announce_use_of_store()

    @classmethod
    def locate(cls) -> "Home":
        configured = os.environ.get(names.HOME_VARIABLE)
        if not configured:
            import platformdirs

            configured = platformdirs.user_state_dir("takeback")
        return cls(Path(os.path.realpath(os.path.expanduser(configured))))

    def on_behalf_of(self, owner: Path) -> "Home":
        """Return the same home, with the blobs that are stored through it pinned for a run or a step."""
        home = copy(self)
        object.__setattr__(home, "owner", owner)
        return home

    @cached_property
    def id(self) -> str:
        """The home's id, which is random so that two homes never share a task queue. Reading it sets the home up."""
        marker = self.path / "store" / "format.json"
        disk_reserve.release_if_full(marker.parent)
        found = read_json(marker)
        if found is None or found["format"] == 1:
            with locked(self.path / "store" / "format.lock"):
                found = read_json(marker) or {"format": FORMAT, "id": secrets.token_hex(6)}
                # Format 1's blobs are read as they are. The number keeps its releases away from the new ones.
                found["format"] = max(found["format"], FORMAT)
                write_json(marker, found)
        if found["format"] != FORMAT:
            reason = f"{self.path} has store format {found['format']}; this release reads {FORMAT}. Upgrade takeback."
            raise TakebackError("store_format", reason)
        return str(found["id"])

    @property
    def task_queue(self) -> str:
        return f"takeback-{self.id}"

    def store_folder(self, name: str) -> Path:
        self.id  # noqa: B018 - no part of the store is used before its format is checked
        return make_folder(self.path / "store" / name)

    @property
    def services(self) -> Path:
        return make_folder(self.path / "services")
