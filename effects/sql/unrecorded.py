"""What stands for the changes in a tracked database that could not be read."""

from collections.abc import Sequence

from takeback.effects.effect import Effect, Stuck
from takeback.effects.site import Site


class Unrecorded(Effect):
    kind = "sql.unrecorded"

    database: str
    why: str

    @property
    def summary(self) -> str:
        return f"whatever changed in {self.database}"

    @property
    def irreversible(self) -> str:
        return f"the database could not be read afterwards. {self.why}"

    def check(self, site: Site) -> Sequence[str]:
        raise Stuck(self.irreversible)

    def revert(self, site: Site) -> None:
        raise Stuck(self.irreversible)
