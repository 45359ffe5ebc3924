"""Keeps the reverts of one resource in their order, newest first, while some of them have to wait."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from takeback.contract.model.reports import RevertReport
from takeback.contract.plugin import resources
from takeback.effects.base.effect import Effect
from takeback.store.runs.effect_log import base_kind

HELD_BACK = "A newer change of the same thing has to be taken back first."


@dataclass
class Backlog:
    """What one revert of a step leaves for a later one."""

    newer: Sequence[str] = ()
    """The resources that newer steps have yet to put back."""
    own: set[str] = field(default_factory=set)
    """Those that this step has yet to put back."""
    waits_for: set[str] = field(default_factory=set)
    """Those of `newer` that keep it from that."""
    is_down: bool = False
    needs_person: bool = False
    """Another revert tries all that is left, and only a person may have a failed undo command run again."""

    @property
    def may_pass(self) -> bool:
        return bool(self.own) and not self.needs_person

    @property
    def has_unknown(self) -> bool:
        """Whether something newer is still to be taken back, of which nobody knows what it changes."""
        return resources.UNKNOWN in self.own or resources.UNKNOWN in self.newer

    def holds_back(self, effect: Effect | None) -> bool:
        """Whether an effect has to wait, and if so note that it does."""
        known = _names(effect) - {resources.UNKNOWN}
        newer = resources.overlapping(self.newer, known)
        if not (newer or resources.overlapping(self.own, known)):
            return False
        self.waits_for.update(newer)
        self.own |= _names(effect)
        return True

    def add(self, effect: Effect | None, failed: RevertReport) -> None:
        """Note a failed revert of an effect that is reversible."""
        if failed.may_pass:
            self.is_down = True
        elif self.has_unknown and effect and effect.compares_first:  # What it has found may be the newer step's doing.
            self.waits_for.update({resources.UNKNOWN}.intersection(self.newer))
        else:
            self.needs_person = True
            return
        self.own |= _names(effect)


def _names(effect: Effect | None) -> set[str]:
    if effect is None:
        return set()
    kind = base_kind(effect.kind)
    if (changed := effect.resources) is None:
        return {resources.name_of(kind), resources.UNKNOWN}
    return {resources.name_of(kind, parts) for parts in changed}
