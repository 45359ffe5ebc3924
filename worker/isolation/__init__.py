"""Keeping other users, and web pages, away from the embedded server, which has no authentication of its own."""

LOOPBACK = "127.0.0.1"
UI_SOCKET = "temporal-ui.socket"
"""In the home's `services`. A port would be within reach of every page in the owner's browser."""
