"""The real agents at pinned versions, installed from npm into the cache folder."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import platformdirs

from support.system import conda
from takeback.store.system.file_locks import locked

PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
}
_CACHE = Path(platformdirs.user_cache_dir("takeback-tests"))


@cache
def folder_of(agent):
    """To put on PATH."""
    prefix = _CACHE / PACKAGES[agent].rpartition("/")[2]
    with locked(prefix.with_name(f"{prefix.name}.lock")):
        if not (prefix / "installed").exists():
            path = os.pathsep.join([node_folder(), os.environ["PATH"]])
            command = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--prefix", str(prefix)]
            prefix.mkdir(exist_ok=True)
            subprocess.run([*command, PACKAGES[agent]], env={**os.environ, "PATH": path}, check=True)
            (prefix / "installed").touch()
    return str(prefix / "node_modules" / ".bin")


@cache
def node_folder():
    if shutil.which("npm") and (node := shutil.which("node")):
        return os.path.dirname(node)
    return str(conda.download("nodejs", _CACHE))
