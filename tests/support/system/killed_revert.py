"""A revert that dies at a chosen write."""

import os
from contextlib import suppress
from unittest.mock import patch

from takeback.effects.files import writer


class Killed(BaseException):
    pass


class DyingOs:
    """`os`, in a process that is killed at its nth write: nothing after it happens, not even clean-up."""

    WRITES = ("open", "rename", "unlink", "mkdir", "rmdir", "chmod", "fchmod", "symlink", "mkfifo")

    def __init__(self, writes):
        self.left = writes

    def __getattr__(self, name):
        if name in self.WRITES:
            self.left -= 1
            if self.left < 0:
                raise Killed
        return getattr(os, name)


def revert_until_killed(file_run, changeset, force, attempt, writes):
    with patch.object(writer, "os", DyingOs(writes)), suppress(Killed):
        file_run.revert(changeset, force, attempt)
