"""File changes: a `Changeset` holds them, `reversal` plans and writes their revert, and `describe` words them."""
