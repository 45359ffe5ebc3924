"""Keeps a workflow task that has changed the run from being merged with the next one.

A worker that loads a history takes a task with no commands, after another such, for a local activity's heartbeat. It
merges that task with the next, and handles that one's update first. Later replays keep the two apart, decide the
request otherwise, and may then never match the history (temporalio/sdk-rust#1146). One command prevents that.
"""

from collections.abc import Callable

from takeback.contract import names
from takeback.workflows.sdk import internals
from takeback.workflows.sdk.internals import Activate, Activation, Completion
from takeback.workflows.sdk.payloads import header

_NO_EVENTS = {"query_workflow", "remove_from_cache", "notify_has_patch", "update_random_seed", "do_update"}
"""Jobs that a replay may have more or fewer of."""


def keep_apart(landmark: Callable[[], object]) -> None:
    """Add a command to each task that could be merged, and in which the value of `landmark` has changed."""
    unanswered = 0
    """Events since the last command. They are counted, not their tasks, so that a merge changes nothing here."""

    def complete(activation: Activation, activate: Activate) -> Completion:
        nonlocal unanswered
        earlier = landmark()  # Not kept from the last activation, which may be a query that no replay has.
        completion = activate(activation)
        commands = completion.successful.commands
        has_commands = any(
            not (each.HasField("respond_to_query") or each.update_response.HasField("rejected")) for each in commands
        )
        if has_commands or any(job.resolve_activity.is_local for job in activation.jobs):  # That leaves a marker.
            unanswered = 0
        else:
            unanswered += sum(job.WhichOneof("variant") not in _NO_EVENTS for job in activation.jobs)
        if unanswered > 1 and landmark() != earlier and completion.HasField("successful"):
            commands.add().modify_workflow_properties.upserted_memo.fields[names.TASK_MEMO].CopyFrom(header(True))
            unanswered = 0
        return completion

    internals.around_activations(complete)
