"""Printing runs, diffs and results in a terminal."""
