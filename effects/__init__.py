"""Each kind of effect: how a change is recorded, and how it is taken back.

To add a kind of effect:

1. Make a package here, beside `mail` and `http`, and add it to `packages` and this layer's order in pyproject.toml.
   If it needs a library, give it an extra there, and import that under `needing`, as `http/__init__.py` does.
2. Subclass `Effect` (base/effect.py) in it, with a `kind`, a `summary`, `check` and `revert`.
3. Make the change inside `with record(effect, label)` (base/recorder.py), which journals it first.
4. Add the kind and its module to `_BUILT_IN` in base/registry.py, so that a worker can load it.
5. If users import the package, add it to `_PUBLIC` below.
6. If it acts on a server that may be `localhost`, give its address in `_address_of` in base/localhost.py.
   If its revert finds out by itself that it was done already, add it to `_COMPARE_FIRST` in revert/after_restore.py.
7. Name it in the help of `--kind` (control/cli/options.py) and of MCP's `kind` (control/mcp/tools/journal.py).
8. For an MCP tool, follow HTTP's through control/mcp/tools/effects.py, effect_jobs.py and http/mcp_tool.py. For
   settings, see contract/policy/__init__.py.

A kind in another distribution needs only steps 2 and 3, and an entry point: see "Adding a kind" in docs/effects.md.

Each package imports only from those below it in this list:

- `revert` carries out a run's orders to revert and redo.
- `export` and `rebuild` copy stored files and databases out of the store.
- `commands` is the kind for commands that have a compensation.
- `tracking` watches a run's workspace, and turns its changes into actions.
- `http`, `cloud`, `mail`, `files` and `sql` are the other kinds.
- `base` has what every kind shares.
- `agent_calls` knows which of an agent's tool calls are open, and so whose a change is.
"""

import importlib
from types import ModuleType

_PUBLIC = ("cloud", "commands", "http", "mail", "sql")
"""The packages that users reach as `takeback.effects.NAME`. Each loads on first use."""


def __getattr__(name: str) -> ModuleType:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'takeback.effects' has no attribute {name!r}")
    return importlib.import_module(f"takeback.effects.{name}")
