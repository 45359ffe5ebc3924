"""The patches that a worker makes to other libraries, each only once it is needed."""
