"""Reverts and redos in any order, some of which fail or go unanswered. In the end a rollback leaves nothing."""

import errno
import os
import random

import pytest

from support.checks.trees import tree, write
from support.in_process.file_run import file_run  # noqa: F401
from support.in_process.hosted_run import HostedRun, run_on
from takeback.effects.files import writer

SEEDS = range(int(os.environ.get("RANDOM_MOVES", "12")))
SCRIPTS = (
    "if [ -e switch ]; then rm switch; else echo {n} > switch; fi",
    "if [ -e folder ]; then rm -r folder; else mkdir -p folder/inner; echo {n} > folder/inner/file; fi",
    "sed -i '5s/.*/edit {n}/' text",
    "sed -i '90s/.*/edit {n}/' text; echo {n} > whole",
    "git commit -q --allow-empty -m commit{n}",
)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_whole_rollback_leaves_the_tree_as_it_was(file_run, monkeypatch, seed):  # noqa: F811
    dice, stage, diary = random.Random(seed), writer.PlanWriter._stage, []
    write(file_run, {"text": "".join(f"line {number}\n" for number in range(100))})
    file_run.sh("git init -q --template= && git commit -q --allow-empty -m first")

    def look():
        return tree(file_run, skip=(".git/objects", ".git/logs", ".git/COMMIT_EDITMSG", ".git/index"))

    def stage_or_fail(*arguments):
        if dice.random() < 0.2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        stage(*arguments)

    before, run, scripts = look(), HostedRun(run_on(file_run)), dice.sample(SCRIPTS, 2)
    for n in range(5):
        diary.append(dice.choice(scripts).format(n=n))
        run.runs(file_run, diary[-1])
    run.exit()
    with monkeypatch.context() as faults:
        faults.setattr(writer.PlanWriter, "_stage", stage_or_fail)
        faults.setattr(run, "loses", lambda: dice.choice([None] * 14 + ["the order", "the answer"]))
        for _ in range(6):
            command, fields = dice.choice(["undo", "rollback", "redo", "redo"]), {"force": dice.random() < 0.2}
            if command == "redo" and dice.random() < 0.3:
                fields["action"] = dice.choice(run.state.journal.actions).id
            diary.append(f"{command} {fields}: {run.ask(command, **fields)} {run.statuses()}")
    for force in (False, True):
        diary.append(f"rollback {force}: {run.ask('rollback', to='start', force=force)} {run.statuses()}")
    assert set(run.statuses().values()) == {"reverted"} and look() == before, "\n".join(diary)
