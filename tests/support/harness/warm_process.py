"""Processes that are forked from one that has run `warm_imports`. Most of a short process's time is its imports."""

import multiprocessing
import os
from functools import cache
from multiprocessing import forkserver
from unittest.mock import patch

from support.paths import TESTS

_FORKS = multiprocessing.get_context("forkserver")


@cache
def _start_server():
    _FORKS.set_forkserver_preload(["support.harness.warm_imports"])
    with patch.dict(os.environ, PYTHONPATH=str(TESTS)):  # Before Python 3.12.8 it does not get `sys.path`.
        forkserver.ensure_running()


def start(function, *arguments):
    _start_server()
    process = _FORKS.Process(target=function, args=arguments)
    process.start()
    return process
