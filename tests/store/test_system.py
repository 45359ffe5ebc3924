"""Waiting, locking and finding processes."""

import os
import signal
import subprocess

import pytest

from takeback.store.system.file_locks import lock, locked, try_lock
from takeback.store.system.polling import wait_until, wait_until_async
from takeback.store.system.processes import ProcessTable, children_of, with_descendants


@pytest.mark.parametrize(("timeout", "expected"), [(0, False), (60, True)])
async def test_a_condition_is_checked_once_and_then_until_the_timeout(timeout, expected):
    assert wait_until(lambda: True, timeout) and await wait_until_async(lambda: True, timeout)
    assert wait_until(iter([False, False, True]).__next__, timeout) is expected
    assert await wait_until_async(iter([False, False, True]).__next__, timeout) is expected


def test_shared_locks_admit_each_other_and_an_exclusive_one_admits_none(tmp_path):
    path = tmp_path / "new" / "lock"
    with locked(path), path.open() as other:
        assert not try_lock(other.fileno(), shared=True)
    with path.open() as first, path.open() as second, path.open() as third:
        lock(first.fileno(), shared=True)
        assert try_lock(second.fileno(), shared=True) and not try_lock(third.fileno())


def test_the_walk_lists_each_process_once_even_where_a_reused_pid_makes_a_circle():
    assert with_descendants([1, 2], {1: [2, 3], 2: [4], 3: [1], 4: []}.get) == [1, 2, 3, 4]


@pytest.mark.parametrize("only_own", [False, True])
def test_a_table_finds_the_same_descendants_as_the_quick_look(only_own):
    table = ProcessTable(only_own)
    table.refresh()
    with subprocess.Popen(["sh", "-c", "sleep 600 & echo $!; wait"], stdout=subprocess.PIPE) as shell:
        sleeper = int(shell.stdout.readline())
        try:
            table.refresh()
            assert children_of(shell.pid) == [sleeper] and table.descendants(shell.pid) == {sleeper}
            assert {sleeper, shell.pid, os.getpid()} <= table.with_ancestors(sleeper)
        finally:
            os.kill(sleeper, signal.SIGKILL)
    table.refresh()
    assert table.processes.keys().isdisjoint({sleeper, shell.pid})
