"""The hosts, which carry out a run's orders: one for each kind of run."""
