"""Cleans the texts that workflow code compares: checkpoints' labels, and the messages of crashes.

These patterns must never change. One more would make two texts equal that an old history told apart, and its replay
would then roll back to another checkpoint. Whoever sends such a text to a run has passed it through `clean` already.
"""

import re
from typing import Annotated

from pydantic import AfterValidator

from takeback.contract.text import LABEL_LIMIT, MESSAGE_LIMIT, REDACTED, fitted

_SECRET_WORD = r"(?:secret|token|passw(?:or)?d|passphrase|api[-_]?key|access[-_]?key|private[-_]?key)"
_VALUE = r"""(?:\[redacted\]|"[^"]*"|'[^']*'|[^\s"'&]+)"""
_PATTERNS = (
    rf"(?i)(authorization:\s*(?:\w+ )?|bearer\s+){_VALUE}",
    rf"""(?i)({_SECRET_WORD}(?:["']?=|["']: ?)|\bx-[\w-]{{0,30}}{_SECRET_WORD}: ?){_VALUE}""",
    rf"(?i)(--[\w-]{{0,30}}{_SECRET_WORD}\s+){_VALUE}",
    r"(://[^\s/:@]*:)[^\s/]+(?=@)",
    r"""((?:-u|--user) ["']?[^\s:/]+:)[^\s"']+""",
    r"()\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)[\w.-]{16,}",
)


def comparable(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Redact, escape and bound a text, with the same result in every release."""
    text = text[: limit * 4]
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{REDACTED}", text)
    return fitted(text, limit)


CheckpointLabel = Annotated[str, AfterValidator(lambda text: comparable(text, LABEL_LIMIT))]
