"""Turning an agent's hooks into journaled tool calls, for supervised and interactive agents."""
