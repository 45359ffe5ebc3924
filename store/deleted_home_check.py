"""Detect that the store was deleted under a run or a service, as by `rm -rf ~`."""

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_json


def store_is_gone(home: Home) -> TakebackError:
    reason = (
        f"The store in {home.path} is gone: it was deleted or moved while this ran. Nothing more is recorded, and "
        "without it nothing can be taken back. If you have a backup, `takeback restore` brings its runs back."
    )
    return TakebackError("store_missing", printable(reason))


def check_run_is_stored(run: StoredRun) -> None:
    if not run.log.path.exists():
        raise store_is_gone(run.home)


def is_store_in_place(home: Home) -> bool:
    """Whether it is still the store whose id `home` has read. It never makes a new one."""
    marker = read_json(home.path / "store" / "format.json")
    return marker is not None and bool(marker["id"] == home.id)
