"""The base of effects that stand for unrecorded changes, so that no rollback claims to have taken them back."""

from collections.abc import Sequence

from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck


class Unknown(Effect):
    why: str

    def check(self, site: Site) -> Sequence[str]:
        raise Stuck(self.irreversible)

    def revert(self, site: Site) -> None:
        raise Stuck(self.irreversible)
