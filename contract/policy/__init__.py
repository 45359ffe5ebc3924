"""Reads and checks the policy file, `takeback.toml`. `store/policy_files.py` finds the files.

To add a key, such as `[supervision] budget_usd`:

1. Add a field to its table in `tables.py`, with a type from `values.py`. That checks it, in TOML and in JSON.
2. Add a field of the same name, with its default, to that table's dataclass in `settings.py`. Code reads it from there.
   Some of those are stored in runs, so the name is permanent, and the default must suit runs that lack it.
3. Describe it in `docs/policy.md`.

`[http]`, `[mail]`, `[agents]` and `[store]` are read by `http.py`, `mail.py`, `agents.py` and `store_table.py`.

A whole new table needs a field in `Policy` (`settings.py`). One like `[supervision]` also needs a line in
`PolicyDocument` and `_HOMES` (`tables.py`) and in `combine` (`loading.py`). One with a module of its own, like
`[mail]`, goes in `_EFFECTS` (`loading.py`) and among the names that `_hint` suggests (`tables.py`).

What names a command, a host or a credential must not come from a workspace's own file: see `TRUSTED_TABLES` and
`_refuse_misplaced` in `loading.py`.
"""
