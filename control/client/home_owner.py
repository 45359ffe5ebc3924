"""Files from a store are given only to the user whose store it is."""

import os

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.home import Home


def check_owner(home: Home) -> None:
    """Not even root gets a folder from another user's store."""
    try:
        is_own = os.stat(home.path / "store").st_uid == os.geteuid()
    except FileNotFoundError:
        return
    except PermissionError:
        is_own = False
    if not is_own:
        raise TakebackError("not_owner", printable(f"The runs in {home.path} are another user's. Ask as that user."))
