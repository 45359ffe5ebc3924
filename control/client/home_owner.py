"""Checking that a store belongs to the user who asks for its files."""

import os

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.home import Home


def check_owner(home: Home) -> None:
    """Refuse another user's store, even to root."""
    try:
        is_own = os.stat(home.path / "store").st_uid == os.geteuid()
    except FileNotFoundError:
        return
    except PermissionError:
        is_own = False
    if not is_own:
        raise TakebackError("not_owner", printable(f"The runs in {home.path} are another user's. Ask as that user."))
