"""`takeback export` on a `FileRun`."""

import json
from itertools import count

import pytest
from click.testing import CliRunner

from takeback.control.cli.main import cli


@pytest.fixture
def export(file_run, monkeypatch):
    """The command, in this process. Returns its JSON, with `path` as a Path."""
    monkeypatch.chdir(file_run.path)
    numbers = count()

    def run(*flags, expect=0, dest=None):
        dest = dest or file_run.beside(f"export-{next(numbers)}")
        environment = {"TAKEBACK_HOME": str(file_run.home), "TAKEBACK_DEBUG": "" if expect == 1 else "1"}
        done = CliRunner().invoke(cli, ["export", "--json", *flags, str(dest)], env=environment, catch_exceptions=False)
        assert done.exit_code == expect, done.output
        return {**json.loads(done.stdout), "path": dest}

    return run
