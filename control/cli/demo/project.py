"""The demo's sample project, and the scripted agent that is let loose on it."""

import hashlib
import os
import shlex
import stat
import sys
from pathlib import Path

FILES = {
    "README.md": "# Tea shop\n\nPrices and orders for a small shop.\n",
    ".env": "PAYMENT_ACCOUNT=not-in-git-and-nowhere-else\n",
    ".gitignore": ".env\n",
    "shop/prices.py": 'PRICES = {"green": 4.50, "black": 3.90}\n\n\ndef total(order):\n'
    "    return sum(PRICES[tea] * count for tea, count in order.items())\n",
    "data/orders.csv": "id,tea,count\n1,green,2\n2,black,5\n",
    "data/customers.csv": "id,name\n1,Ada\n2,Grace\n",
    "deploy.sh": "#!/bin/sh\necho deployed\n",
}

AGENT = """\
import pathlib, runpy, shutil, sys

def fail(message):
    sys.exit(f"agent: {message}")

task, here = sys.argv[1], pathlib.Path()
if task == "tidy":
    print("agent: tidying up the project")
    prices = here / "shop/prices.py"
    prices.write_text(prices.read_text().replace("* count", "+ count"))
    shutil.rmtree("data")
    (here / ".env").unlink()
    (here / "deploy.sh").chmod(0o644)
    (here / "NOTES.md").write_text("Removed files that looked unused.\\n")
    fail("the tests fail, and I do not know why")
elif task == "update-prices":
    if not (here / "../supplier-is-up").exists():
        fail("the supplier's price list is not available")
    (here / "shop/supplier.txt").write_text("green 4.70\\n")
    print("agent: prices updated")
elif task == "release":
    (here / "VERSION").write_text("1.1\\n")
    fail("the release needs a changelog, and only you know what to say")
elif task == "launch-club":
    runpy.run_path("../club.py")
"""


def create(project: Path) -> None:
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (project / "deploy.sh").chmod(0o755)
    (project / "uploads").mkdir()
    (project / "latest-orders.csv").symlink_to("data/orders.csv")
    (project.parent / "agent.py").write_text(AGENT)
    agent = project.parent / "agent"
    agent.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -u ../agent.py "$@"\n')
    agent.chmod(0o755)


def fingerprint(project: Path, but: str = "") -> str:
    """Hash every path, kind, mode, link target and byte of the project.

    It uses none of takeback's code, so that it can judge the result.
    """
    digest = hashlib.sha256()
    for path in sorted({*project.rglob("*")} - {project / but}):
        mode = path.lstat().st_mode
        contents = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
        digest.update(repr((str(path.relative_to(project)), mode, contents)).encode())
    return digest.hexdigest()[:16]
