"""The exit statuses of the command line. Click gives 2 for bad usage."""

FAILED = 1
STUCK = 3
INTERRUPTED = 130
BROKEN_PIPE = 141
