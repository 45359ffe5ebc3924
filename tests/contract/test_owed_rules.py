"""The back-off of a failing compensation, and what a declaration says of a revert."""

from itertools import count

import pytest

from takeback.contract.plugin.back_off import LONGEST, BackOff
from takeback.contract.plugin.declared_steps import UNDECLARED, DeclaredStep, RecoverableOptions
from takeback.contract.plugin.step_log import StepEffects, StepRecord
from takeback.contract.plugin.step_views import affected, declare, effect_of

JOURNALED = DeclaredStep("reversible")


def pauses_of(back_off):
    pauses = []
    for failures in count(1):
        if (pause := back_off.pause_after(failures, sum(pauses))) is None:
            return pauses
        pauses.append(pause)


def test_a_back_off_lasts_twelve_hours_unless_it_limits_its_attempts():
    usual = pauses_of(BackOff())
    assert usual[:3] == [0.5, 1, 2] and len(usual) < 100 and LONGEST <= sum(usual) <= LONGEST + 600
    assert LONGEST <= sum(pauses_of(BackOff(first=1, longest_pause=10))) <= LONGEST + 10
    assert pauses_of(BackOff(first=86400, longest_pause=86400, attempts=3)) == [86400, 86400]


@pytest.mark.parametrize(
    ("tool", "kind", "declared_on", "local", "revision", "advice"),
    [
        (JOURNALED, "activity", "activity", False, 2, None),
        (JOURNALED, "activity", "function", False, 2, None),
        (JOURNALED, "activity", "activity", True, 2, "where nothing is journaled"),
        (JOURNALED, "activity", "name", False, 2, "where nothing is journaled"),
        (JOURNALED, "child", "function", False, 2, "where nothing is journaled"),
        (UNDECLARED, "activity", "function", False, 2, "undo=takeback.journaled"),
        (UNDECLARED, "activity", "name", False, 2, "RecoveryPlugin(tools="),
        (UNDECLARED, "activity", "activity", False, 1, None),
    ],
)
def test_only_a_declared_step_that_can_journal_counts_as_reverted(tool, kind, declared_on, local, revision, advice):
    record = StepRecord("a1", "pay", declared_on, "pay", "key", {}, local=local)
    declare(record, tool, kind, RecoverableOptions(revision=revision))
    without_effects = effect_of(record).irreversible
    record.effects = StepEffects(["sql"], "1 row")
    with_effects = affected(record).effect.undeclared
    assert affected(record).reversible
    assert (advice in without_effects and advice in with_effects) if advice else not (without_effects or with_effects)
