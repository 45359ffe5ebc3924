"""Which pg_dump takeback runs for a server."""

import socket
import subprocess

import pytest

from support.servers.postgres_versions import NEWEST, OLDEST, programs
from takeback.contract.errors import TakebackError
from takeback.effects.sql.postgres.dump import programs as finding

OLD_SERVER, NEW_SERVER = OLDEST * 10000 + 2, NEWEST * 10000 + 1


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    for version in (OLDEST, NEWEST):
        programs(version)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(finding, "USUAL_FOLDERS", ())
    return monkeypatch


@pytest.fixture
def offline(bare_machine):
    """Its proxy is a port that nothing listens on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            bare_machine.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            bare_machine.delenv(name, raising=False)
        yield bare_machine


def test_the_servers_own_version_is_taken_and_no_wrapper_or_projects_file(offline, tmp_path):
    wrapper = tmp_path / "pg_dump"
    wrapper.write_text(f"#!/bin/sh\necho 'pg_dump (PostgreSQL) {OLDEST}.1'\n")
    wrapper.chmod(0o755)
    old, new = programs(OLDEST), programs(NEWEST)
    offline.chdir(old)
    offline.setenv("PATH", f".:{tmp_path}:{new}")
    offline.setattr(finding, "USUAL_FOLDERS", (f"{old.parent.parent}/postgresql-*/bin",))
    said = []
    assert finding.find("pg_dump", OLD_SERVER, said.append) == old / "pg_dump"
    assert finding.find("pg_restore", NEW_SERVER, said.append) == new / "pg_restore"
    assert not said


def test_offline_the_cause_is_named_and_the_download_is_not_tried_at_every_call(offline):
    offline.setenv("PATH", str(programs(OLDEST)))
    said = []
    for retry, attempts in ((False, 1), (False, 1), (True, 2)):
        with pytest.raises(TakebackError, match=f"no pg_dump for PostgreSQL {NEWEST}, and it could not be downloaded"):
            finding.find("pg_dump", NEW_SERVER, said.append, retry)
        assert len(said) == attempts


def test_offline_a_newer_one_is_the_last_resort(offline):
    offline.setenv("PATH", str(programs(NEWEST)))
    assert finding.find("pg_dump", OLD_SERVER) == programs(NEWEST) / "pg_dump"


@pytest.mark.long
def test_they_are_fetched_once(bare_machine, tmp_path):
    said = []
    for name in ("pg_dump", "pg_restore"):
        program = finding.find(name, OLD_SERVER, said.append)
        assert program.is_relative_to(tmp_path)
        assert f"{name} (PostgreSQL) {OLDEST}." in subprocess.check_output([program, "--version"], text=True)
    assert said == [f"Downloading pg_dump and pg_restore for PostgreSQL {OLDEST} from conda-forge, once…"]
