"""Says in the memo when a run's history takes no further effect. A step looks there before it makes one.

Steps run side by side, so what each was told at its start would be out of date.
"""

from temporalio import workflow

from takeback.contract import names
from takeback.contract.plugin import history_room, step_entries
from takeback.contract.plugin.step_log import StepLog


class HistoryMemo:
    def __init__(self, step_log: StepLog) -> None:
        self._step_log = step_log
        self._signals = 0
        self._is_full = names.FULL_MEMO in workflow.info().raw_memo

    def count_signal(self, entries: object) -> None:
        if isinstance(entries, dict) and step_entries.are_in_history(entries):
            self._signals += 1
            self.update()

    def note_revert(self) -> None:
        if self._is_full:
            self.update()

    def update(self) -> None:
        if (is_full := history_room.is_used_up(self._step_log, self._signals)) != self._is_full:
            self._is_full = is_full
            workflow.upsert_memo({names.FULL_MEMO: is_full or None})
