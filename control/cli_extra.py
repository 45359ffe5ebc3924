"""Stopping the command, with what to install, when the extra `cli` is missing."""

import sys
from importlib.util import find_spec

MODULES = ("click", "cryptography", "detect_secrets", "fastapi", "rattler", "rich", "uvicorn")
"""All are looked for at the start, since a program that has the plugin may have some of them for itself."""


def exit_if_missing(status: int = 1) -> None:
    if all(name in sys.modules or find_spec(name) for name in MODULES):
        return
    import json

    from takeback.contract.extras import how_to_add

    reason = f"The takeback command needs the extra `cli`: this install has only the plugin. {how_to_add('cli')}"
    if "--json" in sys.argv:
        print(json.dumps({"accepted": False, "code": "missing_extra", "reason": reason, "can": []}))
    print(f"error: {reason} [missing_extra]", file=sys.stderr)
    sys.exit(status)
