"""Recording a run's changes as actions, and telling them from other people's."""
