"""A 2 GB file through the real commands: the peak memory of any takeback process, and what an append costs."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from measure import Figure, disk_used
from startup import TAKEBACK, project_with_server

SIZE, APPENDED, MEMORY_BUDGET = 2 * 10**9, 10**7, 300 * 10**6


@contextmanager
def sampling_memory(scratch: Path) -> Iterator[list[int]]:
    """Of the CLI, the supervisor and the worker, which all work in the scratch folder."""
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if process.cwd().startswith(str(scratch)) and "start-dev" not in process.cmdline():
                        samples.append(process.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def run(scratch: Path) -> None:
    with project_with_server(scratch) as project, sampling_memory(scratch) as samples:
        large = project.path / "large"
        with large.open("wb") as file:
            for _ in range(SIZE // APPENDED):
                file.write(os.urandom(APPENDED))
        original = digest(large)
        project.call(TAKEBACK, "run", "--", "true")
        stored = disk_used(project.home / "store")
        project.call(TAKEBACK, "run", "--", "sh", "-c", f"head -c {APPENDED} /dev/urandom >> large")
        grown = disk_used(project.home / "store") - stored
        project.call(TAKEBACK, "undo")
        assert digest(large) == original
    Figure("peak memory to store and restore 2 GB, beside the budget", max(samples), MEMORY_BUDGET, 1.0, "bytes").show()
    Figure("stored for an append to it, beside what was appended", grown, APPENDED, None, "bytes").show()
