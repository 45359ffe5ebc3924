"""Which hosts a revert's actions connected to. What they changed there is not known, and stays."""

from collections.abc import Iterable

from takeback.contract import names
from takeback.contract.model.journal import Action, Journal


def hosts_of(actions: Iterable[Action]) -> list[str]:
    return list(dict.fromkeys(host for action in actions for host in action.hosts or ()))


def are_all_hosts_known(journal: Journal, actions: Iterable[Action]) -> bool:
    """Whether the processes of these actions were watched. With no action of files among them, the newest tells."""
    telling = [action for action in actions if action.kind == names.FILES_KIND]
    telling = telling or [action for action in journal.actions if action.kind == names.FILES_KIND][-1:]
    return bool(telling) and all(action.hosts is not None for action in telling)
