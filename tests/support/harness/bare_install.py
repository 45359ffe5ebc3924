"""An environment with what `pip install takeback` would bring and no more, linked from this one in a moment."""

import os
import tomllib
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement

from support.paths import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def installed_for(requirements):
    """By name, the installed distributions that these requirements bring, directly or not."""
    found, seen, waiting = {}, set(), [(line, "") for line in requirements]
    while waiting:
        line, extra = waiting.pop()
        requirement = Requirement(line)
        if line in seen or (requirement.marker and not requirement.marker.evaluate({"extra": extra})):
            continue
        seen.add(line)
        if requirement.name == "takeback":
            waiting += [(each, "") for name in requirement.extras for each in PROJECT["optional-dependencies"][name]]
            continue
        installed = distribution(requirement.name)
        found[installed.name] = installed
        waiting += [(each, name) for each in installed.requires or () for name in ("", *requirement.extras)]
    return found


def files_for(requirements):
    """Where each of their files is, by its path within site-packages."""
    paths = (path for each in installed_for(requirements).values() for path in each.files if path.parts[0] != "..")
    return {path: path.locate() for path in paths if path.locate().exists()}


def make_environment(folder, *more):
    """Returns its Python. `more` are further requirements."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for path, original in files_for([*PROJECT["dependencies"], *more]).items():
        os.makedirs(packages / path.parent, exist_ok=True)
        os.symlink(original, packages / path)
    (packages / "takeback.pth").write_text(str(ROOT / "src"))
    return folder / "bin/python"
