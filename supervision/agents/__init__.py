"""One adapter for each coding agent. An adapter knows a program's flags and its stream, and decides nothing."""
