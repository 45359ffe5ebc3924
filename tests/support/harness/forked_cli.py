"""The `takeback` command in a process forked from one that has done its imports, which are most of its time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "takeback.control.client.local",
        "takeback.control.preview.store_run",
        "takeback.control.cli.main",
        "takeback.control.operations.interventions",
        "takeback.control.output.diff",
        "takeback.control.preview.workflow_run",
        "takeback.control.runs.start",
        "takeback.control.operations.revert",
        "takeback.control.operations.follow",
        "takeback.contract.policy.loading",
        "takeback.supervision.process.foreground",
        "takeback.worker.embedded.services",
        "takeback.control.operations.log",
        "takeback.control.runs.attach",
        "takeback.control.console.daemon",
        "platformdirs",
        "rich.console",
        "rich.progress",
    ]
)


def _become(command, cwd, env, outputs):
    from takeback.control.cli.main import main

    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = command
    main()


def run(command, cwd, env, timeout):
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        process = _FORKS.Process(target=_become, args=(command, os.fspath(cwd), env, (stdout.name, stderr.name)))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        texts = (each.read().decode(errors="surrogateescape") for each in (stdout, stderr))
        return subprocess.CompletedProcess(command, process.exitcode, *texts)
