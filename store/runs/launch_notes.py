"""Notes on a run's newest failed launch, which hold more than the short message in its history."""

from contextlib import suppress

from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_hint, write_json

_FILE = "last-failure.json"


def note_failure(run: StoredRun, launch: int, question: str | None) -> None:
    """Note a launch's failure. The question has to be redacted already, because it outlasts the run's close."""
    with suppress(OSError):  # A full disk must not keep the launch's end from being recorded.
        size = run.output.stat().st_size if run.output.exists() else 0
        write_json(run.folder / _FILE, {"launch": launch, "outputSize": size, "question": question}, durable=False)


def output_size_at_failure(run: StoredRun) -> int | None:
    """Return where the output of the newest failed launch ends. A retry writes on after that."""
    size: int | None = (read_hint(run.folder / _FILE) or {}).get("outputSize")
    return size


def whole_question(run: StoredRun, launch: int) -> str | None:
    """Return the question with which a launch ended, if any, with all its lines."""
    note = read_hint(run.folder / _FILE) or {}
    return note.get("question") if note.get("launch") == launch else None
