"""Runs whose payloads this client cannot decode, for want of a key or a codec."""

from temporalio.client import WorkflowExecution

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import clean

_PLAIN = (b"json/plain", b"binary/null")
_UNKNOWN_ENCODING = "Unknown payload encoding "
"""The SDK has no error class for it, only a `KeyError` that begins so."""


def missing_codec(error: KeyError) -> TakebackError | None:
    """Name the cause, if the SDK has raised this over a payload that a codec has encoded."""
    said = str(error.args[0]) if error.args else ""
    if not said.startswith(_UNKNOWN_ENCODING):
        return None
    encoding = clean(said.removeprefix(_UNKNOWN_ENCODING), 80)
    reason = f"A run's data is encoded by a payload codec ({encoding}). Name its codec server with --codec-endpoint."
    return TakebackError("missing_codec", reason)


def _own_keys(execution: WorkflowExecution) -> list[str]:
    """The user's own keys of a memo may need a converter that is not here."""
    return [key for key in execution.raw_info.memo.fields if key.startswith("Takeback")]


async def own_memo(execution: WorkflowExecution) -> Json:
    return {key: await execution.memo_value(key) for key in _own_keys(execution)}


async def is_readable(execution: WorkflowExecution, unreadable: dict[str, TakebackError] | None) -> bool:
    """Whether a list can take this run. If not, `unreadable` gets why. Without it, the list is left to raise."""
    fields = execution.raw_info.memo.fields
    if unreadable is None or all(fields[key].metadata.get("encoding") in _PLAIN for key in _own_keys(execution)):
        return True
    try:
        await own_memo(execution)
    except (TakebackError, KeyError) as error:
        if (cause := missing_codec(error) if isinstance(error, KeyError) else error) is None:
            raise
        unreadable[execution.id] = cause
        return False
    return True
