"""Real build tools. Those that the machine lacks come from conda-forge and npm, into the cache folder."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import platformdirs

from support.coding_agents.programs import node_folder
from support.system import conda
from takeback.effects.files.git.reftable_conversion import OLDEST_GIT
from takeback.store.system.file_locks import locked

TYPESCRIPT = "typescript@7.1.2"
_CACHE = Path(platformdirs.user_cache_dir("takeback-tests"))
_CONDA_PACKAGES = {"make": "make", "ninja": "ninja", "cc": "c-compiler", "jq": "jq"}


def provide(project, *tools):
    project.env["PATH"] = os.pathsep.join([project.env["PATH"], *map(folder_of, tools)])
    for name in [name for name in project.env if name.startswith(("CARGO_", "MAKE", "MFLAGS", "RUSTFLAGS"))]:
        del project.env[name]
    if "cargo" in tools:  # Not rustup's stand-in, which looks for its toolchains in the home folder.
        project.env["PATH"] = os.pathsep.join([folder_of("cargo"), project.env["PATH"]])


@cache
def folder_of(tool):
    if tool == "node":
        return node_folder()
    if tool == "tsc":
        return _typescript()
    if tool == "cargo":
        return _rust_toolchain() or str(conda.download("rust", _CACHE))
    found = shutil.which(tool)
    return os.path.dirname(found) if found else str(conda.download(_CONDA_PACKAGES[tool], _CACHE))


@cache
def git_for_reftables():
    """The folder of a git that is new enough."""
    version = subprocess.run(["git", "version"], capture_output=True, text=True, check=True).stdout
    is_new = tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_GIT
    return os.path.dirname(shutil.which("git")) if is_new else str(conda.download("git", _CACHE))


def _rust_toolchain():
    if shutil.which("rustc"):
        root = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True).stdout.strip()
        if root and os.path.exists(f"{root}/bin/cargo"):
            return f"{root}/bin"
    return None


def _typescript():
    prefix = _CACHE / TYPESCRIPT
    with locked(prefix.with_name(f"{prefix.name}.lock")):
        if not (prefix / "installed").exists():
            path = os.pathsep.join([node_folder(), os.environ["PATH"]])
            command = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--prefix", str(prefix)]
            prefix.mkdir(exist_ok=True)
            subprocess.run([*command, TYPESCRIPT], env={**os.environ, "PATH": path}, check=True)
            (prefix / "installed").touch()
    return str(prefix / "node_modules" / ".bin")
