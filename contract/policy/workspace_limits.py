"""Limits what a workspace's own policy file may leave unprotected, since a repository or an agent can write it."""

from dataclasses import replace

from takeback.contract.policy.ignore_patterns import compile_patterns
from takeback.contract.policy.settings import POLICY_FILE, WorkspaceSettings

SHORT_WINDOW = 3600
_MOST_NAMED = 8
_LONGEST_NAMED = 40
_UNLIKE_NAMES = ("q", "Zx7_w-k", "0j.vq", "notes of May.Yk3")
"""They have nothing in common, so patterns that cover them all are aimed at no kind of file."""


def leaves_out_everything(patterns: list[str]) -> bool:
    """Whether the patterns ignore every file.

    An exception that stands before such patterns is overruled by them, so it does not count.
    """
    start = max((index + 1 for index, pattern in enumerate(patterns) if pattern.startswith("!")), default=0)
    spec = compile_patterns(patterns[start:])
    return all(spec.match_file(name) for name in _UNLIKE_NAMES)


def protecting_policy_file(settings: WorkspaceSettings) -> WorkspaceSettings:
    """Add an exception for the policy file, if the patterns would ignore it.

    It is a pattern, and no rule of the scan: to a run that began without the file, that would look newly made.
    """
    if not (settings.ignore and compile_patterns(settings.ignore).match_file(POLICY_FILE)):
        return settings
    return replace(settings, ignore=[*settings.ignore, f"!/{POLICY_FILE}"])


def what_is_given_up(patterns: list[str], undo_window: float | None, tracing: bool) -> str | None:
    """One remark on the file's patterns, on an undo window that it has shortened, and on tracing that it ends."""
    remarks = []
    ignored = [each for each in patterns if each.strip() and each[0] not in "!#" and each.lstrip("/") != POLICY_FILE]
    if ignored:
        named = [each if len(each) <= _LONGEST_NAMED else each[:_LONGEST_NAMED] + "…" for each in ignored[:_MOST_NAMED]]
        more = f" and {len(ignored) - _MOST_NAMED:,} more" if len(ignored) > _MOST_NAMED else ""
        remarks.append(f"leaves {', '.join(named)}{more} unprotected")
    if undo_window is not None and undo_window < SHORT_WINDOW:
        length = f"{undo_window:g} s" if undo_window < 60 else f"{undo_window / 60:.3g} min"
        remarks.append(f"ends the right to undo {length} after a run's last event")
    if tracing:
        remarks.append("has only the folder watched, and not the run's processes")
    return f"This workspace's {POLICY_FILE} {', and '.join(remarks)}." if remarks else None
