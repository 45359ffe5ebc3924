"""The speed figures of docs/speed.md, each beside its baseline in the same run."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import agents
import hooks
import large_file
import plugin
import snapshots
import sql
import startup
from measure import Figure

PARTS = ("snapshots", "large-file", "startup", "plugin", "agents", "sql", "hooks")
PACKAGES = ("ansible", "botocore", "django", "matplotlib", "pandas", "scikit-learn", "sympy")


def a_large_tree(scratch: Path) -> Path:
    print("Installing a virtual environment of about 60,000 files…", file=sys.stderr)
    tree = scratch / "environment"
    subprocess.run([sys.executable, "-m", "venv", tree], check=True)
    subprocess.run([tree / "bin/pip", "install", "--quiet", *PACKAGES], check=True, stderr=subprocess.DEVNULL)
    return tree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="Run only this part.")
    parser.add_argument("--tree", type=Path, help="A tree of 50,000 files or more. It is copied, never changed.")
    options = parser.parse_args()
    parts = options.only or PARTS
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(Figure.HEADER)
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
        scratch = Path(os.path.realpath(name))
        if "snapshots" in parts or "agents" in parts:
            tree = options.tree or a_large_tree(scratch)
        if "snapshots" in parts:
            for every in (1, 10):
                snapshots.run(tree, every, scratch / f"snapshots-{every}")
        if "large-file" in parts:
            large_file.run(scratch / "large-file")
        if "startup" in parts:
            startup.run(scratch / "startup")
        if "plugin" in parts:
            plugin.run(scratch / "plugin")
        if "agents" in parts:
            agents.run(tree, scratch / "agents")
        if "sql" in parts:
            sql.run(scratch / "sql")
        if "hooks" in parts:
            hooks.run(scratch / "hooks")


if __name__ == "__main__":
    main()
