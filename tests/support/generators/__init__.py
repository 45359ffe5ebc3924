"""Inputs for tests, most of them seeded and random."""
