"""One step of a protected workflow: an activity or a child workflow."""
