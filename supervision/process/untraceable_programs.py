"""Call a person when a launch has met a program that cannot be traced, and go on with only the folder watched."""

from dataclasses import replace

from takeback.contract.text import clean
from takeback.store.runs.stored_run import StoredRun
from takeback.store.runs.trace_record import TraceRecord
from takeback.supervision.tracer.untraceable import REASONS, TOPIC


def give_up_tracing(run: StoredRun, launch: int) -> str | None:
    """If the launch has met such a program, have later ones watch only the folder, and return the failure's message.

    Only a person starts a launch after that failure, so it is they who accept the narrower protection.
    """
    met = next((note.fields for note in TraceRecord(run.folder).notes(TOPIC) if note.fields["launch"] == launch), None)
    if met is None:
        return None
    spec = run.spec
    run.replace_spec(replace(spec, settings=replace(spec.settings, watch="folder")))
    how = "A retry goes on" if spec.job else "A retry, or a new run with `--watch folder`, runs it"
    return clean(
        f"{met['program']} could not work, because it {REASONS[met['why']]}. {how} with only the folder watched. "
        "Changes outside it are then not taken back, and your own edits in it count as the run's."
    )
