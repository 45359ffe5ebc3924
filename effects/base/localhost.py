"""Recognises effects at a local address, which means another service on each machine."""

from contextlib import suppress
from urllib.parse import unquote, urlsplit

from takeback.contract.errors import TakebackError
from takeback.contract.policy.mail import is_loopback
from takeback.store.runs.effect_log import StoredEffect, base_kind
from takeback.store.secrets.vault import Vault


def is_at_localhost(stored: StoredEffect, vault: Vault) -> bool:
    """Whether an effect's address is this machine or a Unix socket.

    It reads the stored fields, since the kind's own libraries may not be installed.
    """
    if stored.found:
        return True
    if (address := _address_of(stored)) is None:
        return False
    with suppress(TakebackError, ValueError):
        host = unquote(urlsplit(vault.reveal(address)).hostname or "").partition(",")[0].rstrip(".")
        return host in ("", "0.0.0.0", "::") or host.startswith("/") or host.endswith(".localhost") or is_loopback(host)
    return True  # Nothing shows that it is anywhere else.


def _address_of(stored: StoredEffect) -> str | None:
    kind = base_kind(stored.kind)
    if kind == "http":
        return str(stored.data["url"])
    if kind == "cloud" and "access" in stored.data:
        return str(stored.data["access"]["endpoint"])
    return str(stored.data["database"]) if stored.kind == "sql.postgres" else None
