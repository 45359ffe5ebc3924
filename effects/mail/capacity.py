"""Limiting how many mails a run can hold at once.

A held mail cannot be archived, so each takes space in every history.
"""

from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.effects.base.context import Site
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.mail.outbox import Delivery
from takeback.store.system.atomic_files import append_to, write_file

MOST_HELD = 2000


def check_capacity(recorder: EffectRecorder) -> None:
    """Raise if the run holds as many mails as it can.

    The list keeps mails that have left or were withdrawn, until it is long enough to matter.
    """
    if len(_listed(recorder)) < MOST_HELD:
        return
    with recorder.log.transaction():
        held = [key for key in _listed(recorder) if Delivery.read(Site(recorder, key)).state == "held"]
        write_file(_list_of(recorder), "".join(f"\n{key}" for key in held).encode(), durable=False)
    if len(held) >= MOST_HELD:
        reason = (
            f"The mail was not queued: this run holds {MOST_HELD:,} already, which is the most that it can. "
            "Wait until some have left, or use a shorter hold."
        )
        raise TakebackError("outbox_full", reason)


def note_held(site: Site) -> None:
    with site.recorder.log.transaction():
        append_to(_list_of(site.recorder), f"\n{site.key}".encode())


def _listed(recorder: EffectRecorder) -> list[str]:
    try:
        return _list_of(recorder).read_text().split()
    except FileNotFoundError:
        return []


def _list_of(recorder: EffectRecorder) -> Path:
    return recorder.folder / "held-mail"
