"""The store: the files in a home that hold blobs, snapshots and each run's log."""
