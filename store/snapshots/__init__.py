"""Snapshots of a workspace's files."""
