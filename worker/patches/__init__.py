"""The patches that a worker makes to other libraries."""
