"""What stands for changes that could not be recorded, so that no rollback claims to have taken them back."""

from collections.abc import Sequence

from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck


class Unknown(Effect):
    why: str

    def check(self, site: Site) -> Sequence[str]:
        raise Stuck(self.irreversible)

    def revert(self, site: Site) -> None:
        raise Stuck(self.irreversible)


class UnrecordedFiles(Unknown):
    kind = "files.unrecorded"

    what: str

    @property
    def summary(self) -> str:
        return f"whatever changed in {self.what}"

    @property
    def irreversible(self) -> str:
        return f"it was not protected. {self.why}"
