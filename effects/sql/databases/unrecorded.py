"""The effects that stand for changes in a tracked database that could not be read."""

from collections.abc import Sequence

from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck
from takeback.effects.base.unrecorded import Unknown
from takeback.effects.sql.databases.entries import UNREAD, entry_in, unread
from takeback.effects.sql.databases.snapshots import snapshot_of


class Unrecorded(Unknown):
    kind = "sql.unrecorded"

    database: str
    was_read: bool = False
    """Its changes are known, but cannot be told from those of others."""

    @property
    def summary(self) -> str:
        return f"whatever changed in {self.database}"

    @property
    def irreversible(self) -> str:
        return self.why if self.was_read else f"the database could not be read. {self.why}"


class Unread(Effect):
    """Stands for an outage, and is stuck until the database can be read.

    Its changes then become a later action, which is reverted first.
    """

    kind = "sql.unrecorded.unread"

    database: str

    @property
    def summary(self) -> str:
        return f"{self.database} was out of reach"

    def check(self, site: Site) -> Sequence[str]:
        database = entry_in(site.recorder.log.state(), self.database)
        if database and UNREAD in database:
            snapshot_of(site.recorder, dict(database), 0)
        return ()

    def revert(self, site: Site) -> str:
        if why := unread(site.recorder.log.state()).get(self.database):
            raise Stuck(f"The database cannot be read. Roll back again when it can. {why}")
        return "It can be read again. Whatever had changed in it is a later action."
