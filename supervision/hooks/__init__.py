"""Turn an agent's hooks into journaled tool calls, for supervised and for interactive agents."""
