"""`Effect`, the base class of every kind of effect but file changes. registry.py lists the built-in kinds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

from takeback.effects.base.effects_loaded import mark_in_use

if TYPE_CHECKING:
    from takeback.effects.base.context import Site

defined: dict[str, type["Effect"]] = {}
"""The classes that have been imported so far, by kind."""


class Stuck(Exception):
    """Raised when an effect cannot be taken back. The text says why, for a person, and holds no secret."""

    is_final = False


class Unavailable(Stuck):
    """Raised when a service is down or busy, and to try again later unasked can do no harm."""


class TooLate(Stuck):
    """Raised when no later revert can take the effect back either, with or without force."""

    is_final = True


class Partly(Stuck):
    """Raised when only some of an effect was reverted or redone. Its two parts take its place from now on."""

    def __init__(self, why: str, taken: "Effect", left: "Effect") -> None:
        super().__init__(why)
        self.taken, self.left = taken, left


def check_stays_gone(site: "Site") -> None:
    """Raise `Stuck` if a change that a revert finds gone already may come back."""
    if site.is_out_of_order:
        raise Stuck("It is gone already, but the compensation of a newer step may bring it back.")


class Effect(BaseModel, ABC):
    """One change, with all that its revert needs. Its fields are stored in the journal, so they hold no secret.

    It is stored before the change is made, and another process may read it back at any time after that.
    """

    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    kind: ClassVar[str]
    """Stored with it, so it never changes. `--kind` selects by the part before the first dot."""
    can_redo: ClassVar[bool] = False
    needs_store: ClassVar[bool] = False
    """Whether a workflow's history must not hold it, even through a codec."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            defined[cls.kind] = cls
            mark_in_use()

    @property
    @abstractmethod
    def summary(self) -> str:
        """Describe the change in one line, for the status."""

    def describe(self, site: "Site") -> Iterable[str]:
        """Return the lines of its diff. Those that start with + or - are coloured."""
        return [self.summary]

    @abstractmethod
    def check(self, site: "Site") -> Sequence[str]:
        """Return what `revert` would do (`redo`, if `site.redoing`), and what that destroys for good.

        It changes nothing.

        Raises `Stuck` where that would.
        """

    @abstractmethod
    def revert(self, site: "Site") -> str | None:
        """Take it back, unless someone else has changed the thing since. Returns a note, or raises `Stuck`.

        It is called again after a crash, and also where the change may never have been made.
        """

    def redo(self, site: "Site") -> str | None:
        """Apply it again after a revert, under the same rules. It is called only if `can_redo`."""
        raise Stuck("It cannot be redone.")

    def forget(self, site: "Site") -> None:
        """Release whatever was kept elsewhere for a revert. It is called when the run closes."""
        return None

    def in_clear(self, site: "Site") -> "Effect | None":
        """Return a copy that a workflow's history may hold with no codec, or None if a revert needs private data."""
        return None

    @property
    def irreversible(self) -> str | None:
        """Why nothing can take it back, or None if something can."""
        return None

    @property
    def alters_schema(self) -> bool:
        """Whether it changes what a program expects of a database, and not only rows."""
        return False

    @property
    def only_moves_sequences(self) -> bool:
        """Whether it only advances sequences, as a transaction does that is rolled back.

        In a database that was only found, that is no change.
        """
        return False

    @property
    def paths(self) -> Sequence[str]:
        """The files that select it, as in `takeback undo PATH`."""
        return ()

    @property
    def resources(self) -> Sequence[Sequence[str]] | None:
        """What its revert changes, each as a path such as a bucket and a key. None if that is not known.

        An older effect of the same kind on one of these waits for as long as this one is owed.
        """
        return None

    @property
    def compares_first(self) -> bool:
        """Whether its revert acts only on what is still as it was left, and so may be repeated unasked."""
        return False

    @property
    def writes_files(self) -> bool:
        """Whether its revert may write in the workspace."""
        return bool(self.paths)

    @property
    def due(self) -> datetime | None:
        """When to `deliver` it, if it is held back."""
        return None

    def deliver(self, site: "Site") -> str | datetime:
        """Make the change that was held back, at most once.

        Returns its new summary or when to try again, or raises `Stuck` for a person.
        """
        return self.summary
