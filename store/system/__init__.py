"""Helpers for the operating system, which know nothing of runs."""
