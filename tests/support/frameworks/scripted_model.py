"""The outside world and the model's script, the same for every framework. Workflows import it past the sandbox."""

import asyncio
import uuid
from dataclasses import dataclass, field

from temporalio import activity
from temporalio.exceptions import ApplicationError

from takeback import Call


@dataclass
class Stage:
    script: list[list[str]] = field(default_factory=list)
    """For each reply of the model, its tool calls, as `TOOL ITEM`."""
    failing: set[str] = field(default_factory=set)
    happened: list[str] = field(default_factory=list)
    released: list[Call] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    queueing: asyncio.Event = field(default_factory=asyncio.Event)
    served: asyncio.Event = field(default_factory=asyncio.Event)


now = Stage()


def reply(note, call_ids, answers):
    """The next `(tool, arguments, id)`s. Like a provider, it refuses a conversation in which a call has no answer."""
    if sorted(call_ids) != sorted(answers):
        raise ApplicationError(f"Calls {call_ids} have the answers {answers}.", non_retryable=True)
    now.notes.append(note or "")
    done = 0
    for calls in now.script:
        if done == len(answers):
            return [(call.split()[0], {"item": call.split()[1]}, uuid.uuid4().hex) for call in calls]
        done += len(calls)
    return []


def do(tool, item):
    if f"{tool} {item}" in now.failing:
        raise ApplicationError(f"Cannot {tool} {item}.", non_retryable=True)
    now.happened.append(f"{tool} {item}")
    return f"{tool}-{item}"


async def queue():
    now.queueing.set()
    await now.served.wait()


@activity.defn(name="stage.release")
async def release(call: Call) -> None:
    now.released.append(call)
    if call.completed:
        now.happened.append(f"release {call.args['item']}")
