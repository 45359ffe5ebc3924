"""A screen that prints nothing, for the operations that a tool runs."""

from typing import Any

from takeback.control.output.screen import Screen


class CapturedScreen(Screen):
    """Keeps an operation's result and warnings."""

    def __init__(self) -> None:
        super().__init__(as_json=True)
        self.kept: Any = None
        self.warnings: list[str] = []

    def result(self, value: object) -> None:
        self.kept = value

    def warn(self, text: str) -> None:
        self.warnings.append(text)
