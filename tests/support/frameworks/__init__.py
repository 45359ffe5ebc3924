"""Agents in each framework, against a scripted model."""
