"""One adapter for each coding agent. An adapter knows a program's flags and its output, and decides nothing.

To add an agent called `name`, so that `takeback run --agent name` works:

1. Write `name/adapter.py` here, with a subclass of `adapter.Adapter` called `Name`. `registry.py` finds it by those
   two names. It turns the program's output and hooks into the events of `events.py`. `gemini/` is an example.
2. Add the name to `BUILT_IN_AGENTS` in `contract/names.py`.
3. Add `takeback.supervision.agents.name` to `packages` in `pyproject.toml`.
4. Name it in the help of `--agent` in `control/cli/commands/run.py`, and describe it in `docs/adapters.md`.
5. In `tests/support/coding_agents/`, script its model's API in `name.py` and pin its program in `programs.py`. Test
   the adapter in `tests/supervision/agents/`.

So that `takeback init --agent name` also protects the conversations that a person starts:

6. In `supervision/hooks/payloads.py`, list its hooks in `EVENTS` and its tools in `_SHELLS`, `_EDITORS` and
   `_WAITING`. Give it a branch in `HookEvent.call`, whose last one is opencode's, and in `HookEvent.answer` if it
   takes a refusal in another form.
7. In `control/interactive/install/installer.py`, add a method `_name` that writes its settings, and a line to
   `_STEPS`. Name it in the help of `--agent` in `control/cli/commands/init.py`.
   If it keeps its environment from hooks and MCP servers, see `forwarded_variables.py` beside the installer.
8. Add its settings file to `_HOOK_FILES` in `effects/tracking/conversation.py`.
9. Add its command to `tests/support/harness/real_conversation.py`.

An agent that only needs a command line needs no code: a policy can describe it, and `custom.py` runs it.
"""
