"""What stands for the changes in a tracked database that could not be read."""

from takeback.effects.unrecorded import Unknown


class Unrecorded(Unknown):
    kind = "sql.unrecorded"

    database: str
    was_read: bool = False
    """Its changes are known, but not whose they are."""

    @property
    def summary(self) -> str:
        return f"whatever changed in {self.database}"

    @property
    def irreversible(self) -> str:
        return self.why if self.was_read else f"the database could not be read afterwards. {self.why}"
