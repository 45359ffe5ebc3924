"""Which undo and which rollback a run would accept now, for each action and checkpoint. It asks the run's own rules."""

from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import Action, Checkpoint
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest
from takeback.contract.run import Run


class RevertChoices:
    """Gives the refusal that an undo or a rollback would get now, or None.

    Only the store knows whether a later action builds on an earlier one, so a preview may still say `depended_on`.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    def undo(self, action: Action) -> Refusal | None:
        return self._run.refusal(ParsedRequest(command="undo", request=Request(action=action.id)))

    def rollback(self, checkpoint: Checkpoint) -> Refusal | None:
        journal = self._run.state.journal
        if journal.checkpoint(checkpoint.id) is not checkpoint:
            return Refusal(code="unknown_checkpoint", reason=f"Another checkpoint is called {checkpoint.id}.")
        return self._run.refusal(ParsedRequest(command="rollback", request=Request(to=checkpoint.id)))
