"""A process's identity does not move with the clock."""

import os

import psutil

from takeback.store.system import process_id


def test_a_live_process_stays_alive_when_the_clock_is_corrected(monkeypatch):
    """The branch for macOS, over psutil's code for Linux, where a new boot time moves every start time too."""
    booted, started = psutil.boot_time(), psutil.Process().create_time()
    with monkeypatch.context() as patch:
        patch.setattr(process_id.sys, "platform", "darwin")
        before = process_id.identify(os.getpid())
        patch.setattr(psutil._pslinux, "boot_time", lambda: booted + 5)

        assert psutil.Process().create_time() != started
        assert process_id.is_alive(before)
