"""Mail that waits in an outbox for a while, so that an undo can keep it from leaving."""

from takeback.effects.mail.sending import Receipt, send

__all__ = ["Receipt", "send"]
