"""Find and load a run's policy: the user's own settings, then the workspace's file, then `--policy`."""

import errno
import os
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import POLICY_FILE, NotifySettings, Policy, StoreSettings, WorkerSettings
from takeback.contract.text import printable
from takeback.store.system.plain_files import LARGEST_SETTINGS_MB, read_at_most, read_plain


def user_policy_path() -> Path:
    import platformdirs

    return Path(platformdirs.user_config_dir("takeback"), POLICY_FILE)


def load_policy(workspace: str, given: str | None) -> Policy:
    places = [(user_policy_path(), True), (Path(workspace, POLICY_FILE), False)]
    files = [(path, trusted) for path, trusted in places if os.path.lexists(path)]
    if given is not None:
        files.append((Path(given), True))
    return _load(files)


def load_one(path: str | os.PathLike[str]) -> Policy:
    return _load([(Path(path), True)])


def load_worker_settings() -> WorkerSettings:
    return load_own_policy().worker


def load_store_settings() -> StoreSettings:
    return load_own_policy().store


def load_notify_settings() -> NotifySettings:
    return load_own_policy().notify


def load_own_policy() -> Policy:
    path = user_policy_path()
    return load_one(path) if os.path.lexists(path) else Policy()


def _load(files: list[tuple[Path, bool]]) -> Policy:
    """Combine policy files, each of which comes with whether it is trusted."""
    if not files:
        return Policy()
    from takeback.contract.policy.loading import PolicyFile, combine

    own = os.path.realpath(user_policy_path())
    return combine(
        [PolicyFile(str(path), _read(path, trusted), trusted, os.path.realpath(path) == own) for path, trusted in files]
    )


def _read(path: Path, trusted: bool) -> bytes:
    try:
        return _read_pipe(path) if trusted and path.is_fifo() else read_plain(path, LARGEST_SETTINGS_MB)
    except OSError as error:
        raise TakebackError("bad_policy", printable(f"{path}: {error.strerror}.")) from None


def _read_pipe(path: Path) -> bytes:
    """Read `--policy <(command)`. It waits for a writer that is there, but not for one to come."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as pipe:
        os.set_blocking(pipe.fileno(), True)
        data = read_at_most(pipe, LARGEST_SETTINGS_MB)
    if not data:
        raise OSError(errno.ENODATA, "Is a FIFO to which nothing was written")
    return data
