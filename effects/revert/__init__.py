"""Carries out a run's orders to revert and redo, for every kind of effect."""
