"""Call a person when a launch has met a program that cannot be traced, and go on with only the folder watched."""

from dataclasses import replace

from takeback.contract.text import clean
from takeback.store.runs.stored_run import StoredRun
from takeback.store.runs.trace_record import TraceRecord
from takeback.supervision.tracer.untraceable import REASONS, TOPIC

_WHAT_IS_LOST = "Changes outside it are then not taken back, and your own edits in it count as the run's."


def give_up_tracing(run: StoredRun, launch: int) -> str | None:
    """If the launch has met such a program, have later ones watch only the folder, and return the failure's message.

    Only a person starts a launch after that failure, so it is they who accept the narrower protection.
    """
    if (met := _go_over_to_folder(run, launch)) is None:
        return None
    how = "A retry goes on" if run.spec.job else "A retry, or a new run with `--watch folder`, runs it"
    return clean(f"{met} {how} with only the folder watched. {_WHAT_IS_LOST}")


def give_up_in_conversation(run: StoredRun, place: int) -> str | None:
    """Do the same for an interactive agent's calls from a place in the record on, and return what to tell its user."""
    met = _go_over_to_folder(run, 0, place)
    return met and clean(
        f"{met} So that it can, takeback watches only the folder in this conversation. {_WHAT_IS_LOST}"
    )


def _go_over_to_folder(run: StoredRun, launch: int, place: int = 0) -> str | None:
    for note in TraceRecord(run.folder).notes(TOPIC, place):
        if note.fields["launch"] == launch:
            run.replace_spec(replace(run.spec, settings=replace(run.spec.settings, watch="folder")))
            return f"{note.fields['program']} could not work, because it {REASONS[note.fields['why']]}."
    return None
