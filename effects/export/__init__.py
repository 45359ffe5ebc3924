"""Copies files and databases out of the store, for `takeback export`."""
