"""Start, watch, pause and end the processes of a run, and journal an agent's tool calls."""
