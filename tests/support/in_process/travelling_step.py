"""One step of a workflow, each of whose attempts and orders runs as if on a new worker. A dict stands for its run."""

from contextlib import closing, contextmanager

from takeback.contract.errors import TakebackError
from takeback.effects.base.recorder import find_recorder
from takeback.effects.revert.step_places import StepPlace
from takeback.effects.revert.travelling_recorder import TravellingRecorder

RUN_KEY = "f" * 32


class TravellingStep:
    def __init__(self, tables, store=None, is_encoded=False, key="a" * 32, shared=None):
        self.tables, self.store, self.is_encoded, self.key = tables, store, is_encoded, key
        self.history, self.shared = {}, {} if shared is None else shared
        self.is_reachable = True

    def signal(self, effects, entries):
        if not self.is_reachable:
            raise TakebackError("unreachable", "The run cannot be told.")
        for name, text in entries.items():
            kept = self.shared if name.startswith("shared/") else self.history
            kept.pop(name, None)
            kept.update({} if text is None else {name: text})

    def place(self):
        owner = {"namespace": "default", "namespace_id": None, "workflow_id": "order-1"}
        return StepPlace(RUN_KEY, self.key, dict(self.history), self.store, self.is_encoded, self.shared.get, owner)

    @contextmanager
    def attempt(self):
        with closing(TravellingRecorder.for_attempt(self.place(), self.tables, self.signal)) as recorder:
            token = find_recorder.set(lambda: recorder)
            try:
                yield recorder
            finally:
                find_recorder.reset(token)

    @contextmanager
    def order(self, fence=lambda: None):
        recorder = TravellingRecorder.for_order(self.place(), self.tables, self.signal)
        with closing(recorder), recorder.carrying_out(fence):
            yield recorder

    def revert(self, force=False, moves=0, backlog=None):
        """Returns the problem."""
        with self.order() as recorder:
            return recorder.revert(None, force, moves, False, backlog)
