"""Blobs, snapshots, locks and the log of each run."""
