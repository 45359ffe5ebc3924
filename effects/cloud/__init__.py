"""Calls through boto3, journaled with what tears their resources down or puts their objects back."""

from takeback.contract.extras import needing

with needing("cloud"):
    from takeback.effects.cloud.mcp_tool import perform
    from takeback.effects.cloud.tracking import track

__all__ = ["perform", "track"]
