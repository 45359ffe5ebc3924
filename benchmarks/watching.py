"""What watching a command's processes adds to it, beside the bare command.

Each command runs inside one `takeback run`, and is timed there, so the snapshots around it are not counted.
"""

import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from statistics import median

from measure import Figure, scaled
from startup import TAKEBACK, Project, project_with_server

from takeback.store.home import Home
from takeback.store.runs.stored_run import runs_of
from takeback.store.runs.trace_record import TraceRecord

ROUNDS = 5
MOST_FOR_A_CALL = 80e-6
PACKAGES = ("django", "numpy")
REPOSITORY = Path(__file__).parents[1]
TIMED = """
import subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1], shell=True, check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started)
"""
SOURCE = """
#include <map>
#include <regex>
#include <string>
int main(int, char **words) { return std::map<std::string, std::regex>{{words[0], std::regex("a+")}}.size(); }
"""


def run(scratch: Path, size: float) -> None:
    python = shlex.quote(sys.executable)
    with project_with_server(scratch) as project:
        tests = f"cd {shlex.quote(str(REPOSITORY))} && {python} -m pytest -q -p no:cacheprovider"
        _compare(project, "a test suite", f"{tests} -m 'not server and not long' tests/contract", 1.1)

        (project.path / "main.cpp").write_text(SOURCE)
        _compare(project, "a C++ compile", "mkdir out && c++ -O2 main.cpp -o out/main", 1.1)

        subprocess.run([sys.executable, "-m", "venv", scratch / "pip"], check=True)
        pip = [str(scratch / "pip/bin/pip"), "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "download", "--dest", scratch / "wheels", *PACKAGES], check=True)
        install = [*pip, "install", "--no-index", "--find-links", str(scratch / "wheels"), "--target", "out", *PACKAGES]
        _compare(project, "installing Django and NumPy", shlex.join(install), 1.25)

        files = scaled(10_000, size)
        write_archive(scratch / "files.tar", files)
        watched, bare = _compare(
            project, f"unpacking {files:,} files", "mkdir out && tar -xf ../files.tar -C out", None
        )
        calls = TraceRecord(next(runs_of(Home(project.home), str(project.path))).folder).tracer_events()[-1].calls
        each = (watched - bare) / calls
        Figure(
            f"each of its {calls:,} stopped calls, beside the most allowed", each * 1e6, MOST_FOR_A_CALL * 1e6, 1, "µs"
        ).show()


def write_archive(path: Path, files: int) -> None:
    with tarfile.open(path, "w") as archive:
        for number in range(files):
            text = f"number = {number}\n".encode() * 100
            member = tarfile.TarInfo(f"package{number // 500}/part{number // 20}/module{number}.py")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))


def _compare(project: Project, what: str, script: str, target: float | None) -> tuple[float, float]:
    def timed(*before: str) -> float:
        shutil.rmtree(project.path / "out", ignore_errors=True)
        os.sync()
        return float(project.call(*before, sys.executable, "-c", TIMED, script))

    rounds = [(timed(), timed(TAKEBACK, "run", "--watch", "processes", "--")) for _ in range(ROUNDS)]
    bare, watched = map(median, zip(*rounds, strict=True))
    Figure(f"watching {what}", watched, bare, target).show()
    return watched, bare
