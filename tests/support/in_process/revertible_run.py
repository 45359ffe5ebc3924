"""What the stored runs of this folder share: their list of actions, and its reverts with no Temporal."""

from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import Revert
from takeback.effects.revert import batch, dispatch


class RevertibleRun:
    """A subclass has `actions`, and `_workspace()` for the `Workspace` that a revert is to use."""

    def move(self, action, **how):
        return self._account_for(action, dispatch.carry_out(self._workspace(), Revert(action=action, **how)))

    def rollback(self, **how):
        """As a long revert does it: as many actions with one write as can be."""
        todo, results = [action for action in reversed(self.actions) if action.effect], []
        while todo:
            batched = batch.carry_out(self._workspace(), [Revert(action=action, **how) for action in todo]).results
            results += [self._account_for(todo.pop(0), moved) for moved in batched] or [self.move(todo.pop(0), **how)]
        return results

    def _add_actions(self, ended):
        for entry in ended:
            effect = entry["effect"] and EffectRef(**entry["effect"])
            fields = {"label": "change", "kind": "files", "position": len(self.actions), "started_at": entry["at"]}
            self.actions.append(Action(id=entry["id"], effect=effect, **fields))

    def _account_for(self, action, moved):
        action.moves, action.receipt = action.moves + 1, moved.taken and moved.taken.receipt
        return moved
