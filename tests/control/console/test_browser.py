"""Where the tests' browser comes from. Every program here is a script on a PATH that has nothing else."""

import os

import pytest

from support.system.browser import NoBrowser, find_browser


class Machine:
    def __init__(self, folder):
        self.folder, self.calls = folder, folder / "calls"
        self.packaged, self.downloaded = folder / "bin" / "chromium", folder / "playwrights"
        self.packaged.parent.mkdir()
        self.calls.touch()
        self.program("sudo", '[ "$1" = -n ] && shift && exec "$@"')
        self.installer("download", self.downloaded)
        self.installer("apt-get", self.packaged)

    def program(self, name, script="exit 0"):
        path = self.packaged.parent / name
        path.write_text(f'#!/bin/sh\n[ "$1" = --version ] || echo "{path.name} $1" >> {self.calls}\n{script}\n')
        path.chmod(0o755)
        return str(path)

    def installer(self, name, target):
        self.program(name, f"echo '#!/bin/sh' > {target}; /bin/chmod +x {target}")

    def find(self):
        found = find_browser(str(self.downloaded), ["download", "it"], self.folder)
        return found, self.calls.read_text().splitlines()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return Machine(tmp_path)


def test_path_comes_first_unless_its_browser_does_not_start(machine):
    machine.program(machine.downloaded)
    machine.program("chromium-browser", "exit 1")
    assert machine.find() == (str(machine.downloaded), [])
    assert (machine.program("google-chrome"), []) == machine.find()


def test_playwrights_download_comes_next_and_only_once(machine):
    assert machine.find() == machine.find() == (str(machine.downloaded), ["download it"])


@pytest.mark.parametrize(("user", "through"), [(0, []), (1000, ["sudo -n"])])
def test_the_systems_packages_come_last(machine, monkeypatch, user, through):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    machine.program("download", "exit 1")
    calls = ["download it", *through, "apt-get update", *through, "apt-get install"]
    assert machine.find() == (str(machine.packaged), calls)


def test_with_none_of_them_it_says_what_to_do_and_what_went_wrong(machine):
    machine.program("download", "echo no route >&2; exit 1")
    (machine.folder / "bin" / "apt-get").unlink()
    with pytest.raises(NoBrowser, match=r"(?s)Put it on PATH.*no route.*apt-get install"):
        machine.find()
