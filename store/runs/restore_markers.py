"""Marker files that a restore leaves on what may have happened since the backup, so that it is not done twice."""

from pathlib import Path

from takeback.store.system.atomic_files import write_file

NOT_STARTED = (
    "It was not started again, because its home was restored from a backup, and it may have gone on after that. "
    "See what it has done. The next start is let through."
)
IN_DOUBT = "This home was restored from a backup, and what became of this effect after the backup is not known."
OUTRUN = (
    "This home was restored from a backup that is older than this action's last undo or redo, so it is left as it is."
)
OTHER_MACHINE = "It was made at localhost, and this home was restored from a backup of what may be another machine."
_MARK, _FROM_BACKUP, _OTHER_MACHINE = "restored", "from-backup", "other-machine"


def mark(folder: Path) -> None:
    """Mark a run's next launch, or an effect, as one that may have happened since the backup."""
    write_file(folder / _MARK, b"")


def is_marked(folder: Path) -> bool:
    return (folder / _MARK).exists()


def clear(folder: Path) -> None:
    (folder / _MARK).unlink(missing_ok=True)


def note_from_backup(run_folder: Path) -> None:
    """Mark a run for good as restored.

    Its workflow, on a cluster that was not restored with it, may know of more reverts.
    """
    write_file(run_folder / _FROM_BACKUP, b"")


def is_from_backup(run_folder: Path) -> bool:
    return (run_folder / _FROM_BACKUP).exists()


def note_other_machine(effect_folder: Path) -> None:
    write_file(effect_folder / _OTHER_MACHINE, b"")


def is_of_other_machine(effect_folder: Path) -> bool:
    return (effect_folder / _OTHER_MACHINE).exists()
