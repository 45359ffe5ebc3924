"""One launch of a command or an agent: starting, watching, pausing and ending its processes."""
