"""Ending a background service whose home was deleted. No command could find it any more, or stop it."""

import os
import threading
import time
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.store.deleted_home_check import is_store_in_place
from takeback.store.system.process_id import own_id
from takeback.worker.daemons import LOSS_POLL, Daemon, end_process
from takeback.worker.embedded.services import Services


def exit_when_home_is_gone(services: Services, own: Daemon) -> None:
    services.home.id  # noqa: B018 - which store it is has to be read while it is there
    threading.Thread(target=_watch, args=(services, own), daemon=True).start()


def _watch(services: Services, own: Daemon) -> None:
    daemon, server = services.server.daemon, None
    while True:
        with suppress(OSError, TakebackError):  # A file that cannot be read just now is not gone.
            if own.has_lost(own_id()) or not is_store_in_place(services.home):
                if daemon.has_lost(server):  # One that is protected by a key has no proxy to end it.
                    end_process(server)
                os._exit(1)
            server = daemon.facts.get("process", server)
        time.sleep(LOSS_POLL)
