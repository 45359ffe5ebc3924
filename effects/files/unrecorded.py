"""The effect that stands for changes to files which were not protected."""

from takeback.effects.base.unrecorded import Unknown


class UnrecordedFiles(Unknown):
    kind = "files.unrecorded"

    what: str

    @property
    def summary(self) -> str:
        return f"whatever changed in {self.what}"

    @property
    def irreversible(self) -> str:
        return f"it was not protected. {self.why}"
