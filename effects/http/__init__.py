"""HTTP requests, journaled with the requests that compensate them."""

from takeback.contract.extras import needing

with needing("http"):
    from takeback.effects.http.mcp_tool import perform
    from takeback.effects.http.rules import Restore, Undo
    from takeback.effects.http.tracking import track

__all__ = ["Restore", "Undo", "perform", "track"]
