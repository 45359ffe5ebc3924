"""The speed figures of docs/speed.md, each beside its baseline in the same run."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path

from measure import Figure

PACKAGES = ("ansible", "botocore", "django", "matplotlib", "pandas", "scikit-learn", "sympy")


@dataclass
class Given:
    scratch: Path
    size: float
    own_tree: Path | None

    @cached_property
    def tree(self) -> Path:
        if self.own_tree:
            return self.own_tree
        print("Installing a virtual environment of about 60,000 files…", file=sys.stderr)
        tree = self.scratch / "environment"
        subprocess.run([sys.executable, "-m", "venv", tree], check=True)
        subprocess.run([tree / "bin/pip", "install", "--quiet", *PACKAGES], check=True, stderr=subprocess.DEVNULL)
        return tree


PARTS: dict[str, tuple[str, ...]] = {
    "snapshots": ("tree",),
    "whole-run": ("tree",),
    "since-release": ("tree",),
    "large-file": (),
    "outside": ("tree",),
    "startup": (),
    "watching": ("size",),
    "install-size": (),
    "plugin": (),
    "private-server": (),
    "agents": ("tree",),
    "sql": (),
    "wiped-database": (),
    "hooks": (),
    "found-database": (),
    "plugin-load": ("size",),
    "load": ("size",),
    "idle": ("size",),
    "growth": ("size",),
    "long-run": ("size",),
    "console": (),
    "quiet": (),
}
"""Each is the module of that name. Its `run` takes a scratch folder, and what is listed here of `Given`."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="Run only this part.")
    parser.add_argument("--tree", type=Path, help="A tree of 50,000 files or more. It is copied, never changed.")
    parser.add_argument("--size", type=float, default=1.0, help="Scale the parts under load: 0.1 is a quick try.")
    options = parser.parse_args()
    if not 0 < options.size < float("inf"):
        parser.error("--size must be more than 0")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(Figure.HEADER)
    with tempfile.TemporaryDirectory(prefix="takeback-bench-") as name:
        given = Given(Path(os.path.realpath(name)), options.size, options.tree)
        for part in dict.fromkeys(options.only or PARTS):
            needs = {need: getattr(given, need) for need in PARTS[part]}
            import_module(part.replace("-", "_")).run(scratch=given.scratch / part, **needs)


if __name__ == "__main__":
    main()
