"""`takeback export` on a bench."""

import json
from itertools import count

import pytest
from click.testing import CliRunner

from takeback.control.cli.main import cli


@pytest.fixture
def export(bench, monkeypatch):
    """The command, in this process. Returns its JSON, with `path` as a Path."""
    monkeypatch.chdir(bench.path)
    numbers = count()

    def run(*flags, expect=0, dest=None):
        dest = dest or bench.beside(f"export-{next(numbers)}")
        environment = {"TAKEBACK_HOME": str(bench.home), "TAKEBACK_DEBUG": "" if expect == 1 else "1"}
        done = CliRunner().invoke(cli, ["export", "--json", *flags, str(dest)], env=environment, catch_exceptions=False)
        assert done.exit_code == expect, done.output
        return {**json.loads(done.stdout), "path": dest}

    return run
