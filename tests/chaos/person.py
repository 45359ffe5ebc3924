"""Asking one run for things, and waiting, as a person who does not give up would."""

import asyncio
import time
from contextlib import asynccontextmanager, contextmanager

from chaos import checks
from takeback import Operator, TakebackError

IMPATIENCE = 60.0
"""After waiting this long, the faults are held back."""
PATIENCE = 180.0
"""And after this long without any, the run has no way on."""
_AWAY = ("unreachable", "no_worker")


class Broken(Exception):
    """A promise."""


class Weather:
    """Faults cannot go on without a break and leave every run a way on, so a run may ask for one."""

    def __init__(self):
        self.asking = self.raging = self.breaks = 0

    @asynccontextmanager
    async def calm(self):
        self.asking += 1
        self.breaks += 1
        try:
            while self.raging:
                await asyncio.sleep(0.1)
            yield
        finally:
            self.asking -= 1


def hold_to(*findings):
    if broken := [each for found in findings for each in found]:
        raise Broken("; ".join(broken))


class Person:
    def __init__(self, client, weather, note):
        self.run_id, self.status = None, None
        self.operator, self.weather, self.note = Operator(client), weather, note
        self.asked = []
        """The requests that have been answered, each a command and its payload."""
        self.accepted = {}
        self.machines = set()
        self.busy_with = []
        self._reset_failures = set()
        self._requests = 0

    @property
    def resets_held(self):
        return len(self._reset_failures)

    @contextmanager
    def busy(self, what):
        self.busy_with.append(what)
        try:
            yield
        finally:
            self.busy_with.remove(what)

    async def patiently(self, what, attempt, pause=0.4):
        """Until `attempt` returns something."""

        async def insist():
            while True:
                try:
                    if found := await attempt():
                        return found
                except TakebackError as error:
                    if error.code not in _AWAY:
                        raise
                    self.note(f"{what}: {error.reason}")
                await asyncio.sleep(pause)

        waiting = asyncio.create_task(insist())
        try:
            if not (await asyncio.wait([waiting], timeout=IMPATIENCE))[0]:
                self.note(f"asks for calm, waiting for {what}")
                async with self.weather.calm():
                    started = time.monotonic()
                    if not (await asyncio.wait([waiting], timeout=PATIENCE))[0]:
                        raise Broken(
                            f"no way on: {time.monotonic() - started:.0f} s with no fault did not bring {what}"
                        )
            return waiting.result()
        finally:
            waiting.cancel()

    async def look(self):
        return await self.until("the status", lambda status: True)

    async def until(self, what, condition):
        async def attempt():
            self.status = await self.operator.status(self.run_id)
            self.machines.add((self.status.get("machine") or {}).get("id"))
            if (failure := self.status["failure"]) and failure.get("cause") == "reset":
                self._reset_failures.add(failure["message"])
            hold_to(checks.there_is_a_way_on(self.status))
            return condition(self.status) and self.status

        return await self.patiently(what, attempt)

    def payload(self, **fields):
        self._requests += 1
        return {"requestId": f"request-{self._requests}", "reason": f"request-{self._requests}", **fields}

    async def ask(self, command, waits=True, **fields):
        """Whether it was accepted. It is sent again under the same id until it is answered."""
        payload = self.payload(**fields)

        async def attempt():
            try:
                return await self.operator.request(self.run_id, command, payload)
            except TakebackError as error:
                if error.code in (*_AWAY, "not_a_run", "unknown_run", "malformed"):
                    raise
                return {"accepted": False, "code": error.code, "reason": error.reason}

        with self.busy(command.replace("_", "-")):
            self.note(f"asks {command} {payload}")
            reply = await self.patiently(f"an answer to {command}", attempt)
            self.note(f"  {reply}")
            self.asked.append((command, payload))
            if reply.get("eventId"):
                self.accepted[payload["requestId"]] = reply["eventId"]
            if reply["accepted"] and waits:
                await self.until(f"the end of the {command}", lambda status: not status["pending"])
        return reply["accepted"]

    async def events(self):
        return await self.patiently("the events", lambda: self.operator.events(self.run_id))
