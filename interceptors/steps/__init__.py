"""Runs the steps of a protected workflow: its activities, child workflows and outgoing signals."""
