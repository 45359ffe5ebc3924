"""How many effects a history takes, so that it still has room to revert them all.

Temporal terminates a workflow at 51,200 events or 50 MB, and refuses its 10,001st signal. An effect costs two signals,
its revert up to five, and each signal up to four events. A revert and a continue-as-new each write the entries again.
"""

from takeback.contract.plugin.step_entries import EFFECT
from takeback.contract.plugin.step_log import StepLog

MOST_EFFECTS = 1000
MOST_BYTES = 5_000_000
"""Of the effects that stand, from this history and those before it."""
MOST_SIGNALS = 4000
"""About effects, in one history."""
LONGEST_HISTORY = 20_000
LARGEST_HISTORY = 20_000_000
_BYTES_OF_AN_EFFECT = 1250
"""One that is larger may have many parts, as a deletion of many objects has, and counts as several."""


def is_used_up(step_log: StepLog, signals: int) -> bool:
    """Whether the run takes no further effect. Only its workflow knows that."""
    by_key = {record.key: record.entries for record in step_log.records.values() if not record.undone}
    effects = size = 0
    for entries in by_key.values():
        for name, text in entries.items():
            size += len(text)
            effects += max(1, len(text) // _BYTES_OF_AN_EFFECT) if name.startswith(EFFECT) else 0
    return effects >= MOST_EFFECTS or size >= MOST_BYTES or signals >= MOST_SIGNALS


def is_too_long(events: int, size: int) -> bool:
    """Whether a history takes no further effect, whatever has filled it."""
    return events >= LONGEST_HISTORY or size >= LARGEST_HISTORY
