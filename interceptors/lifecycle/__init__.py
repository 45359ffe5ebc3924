"""One execution of a protected workflow, from its start to its end or its continue-as-new."""
