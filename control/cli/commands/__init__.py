"""The commands, with their options and help, one or a few related ones to a file.

Each imports what it needs only when it runs.

To add one, write it here, list it in `SECTIONS` in `control/cli/main.py`, and run `docs/cli_reference.py`. What the MCP
server also does belongs in `control/operations/`.
"""
