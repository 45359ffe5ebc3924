"""Printing the steps that wait for approval."""

import json

from takeback.contract.json_type import Json
from takeback.control.output.screen import Segment

STATUS_WORDS = {
    "due": "waiting",
    "waiting": "waiting",
    "rejected": "rejected",
    "expired": "expired",
    "withdrawn": "withdrawn",
}
"""For an action that its approval keeps, or has kept, from running."""


def argument_lines(approval: Json) -> list[list[Segment]]:
    cut: Segment = (" (only its start is shown)", "bold red")
    return [
        [
            (f"{name}: ", "bold"),
            *((value, cut) if name in approval["cut"] else (json.dumps(value, ensure_ascii=False),)),
        ]
        for name, value in approval.get("arguments", {}).items()
    ]
