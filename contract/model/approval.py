"""Where the approval of one action stands."""

from typing import Literal

from takeback.contract.model.base import Model

ApprovalStatus = Literal["due", "waiting", "approved", "rejected", "expired", "withdrawn"]
"""It is `due` until people are asked. A `withdrawn` one is asked for again if the code goes on to its step."""


class Approval(Model):
    status: ApprovalStatus
    event_id: str | None = None
    """The event that has asked for it."""
    asked_at: str | None = None
    until: str | None = None
    """When it expires."""
    by: str | None = None
    reason: str | None = None
