"""Reads and checks the policy file, `takeback.toml`. `store/policy_files.py` finds the files.

To add a key, such as `[supervision] budget_usd`:

1. Add a field to its table in `tables.py`, with a type from `values.py`. That checks it, in TOML and in JSON.
2. Add a field of the same name, with its default, to that table's dataclass in `settings.py`. Code reads it from there.
3. Describe it in `docs/policy.md`.

The keys of `[http]` and `[mail]` are in `http.py` and `mail.py` alone. A whole new table also needs a line in
`PolicyDocument` and `_HOMES` (`tables.py`), in `Policy` (`settings.py`) and in `combine` (`loading.py`). What names a
command, a host or a credential must not come from a workspace's own file: see `_refuse_misplaced` in `loading.py`.
"""
