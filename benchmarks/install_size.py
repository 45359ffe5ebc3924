"""The size on disk of a bare install, beside that of temporalio alone. Each goes into a new virtual environment."""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from measure import Figure, disk_used

ROOT = Path(__file__).parent.parent


def run(scratch: Path) -> None:
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    source = shutil.copytree(ROOT, scratch / "source", symlinks=True, ignore=leftovers)
    ours = _installed_size(scratch / "takeback", str(source))
    baseline = _installed_size(scratch / "temporalio", f"temporalio=={version('temporalio')}")
    Figure("a bare install on disk, against temporalio's", ours, baseline, 2, "B").show()


def _installed_size(environment: Path, requirement: str) -> int:
    """With its dependencies and their bytecode. The environment has no pip and no setuptools."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", requirement], check=True)
    return disk_used(environment / "lib")
