"""Runs whose actions and reverts happen in the test's own process, with no Temporal."""
