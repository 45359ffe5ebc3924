"""The `takeback` command in a process forked from one that has done its imports, which are most of its time."""

import os
import subprocess
import sys
import tempfile

from support.harness import warm_process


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
        process = warm_process.start(_become, command, os.fspath(cwd), env, (stdout.name, stderr.name))
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        texts = (each.read().decode(errors="surrogateescape") for each in (stdout, stderr))
        return subprocess.CompletedProcess(command, process.exitcode, *texts)
