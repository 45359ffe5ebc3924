"""A worker's probes, logs, metrics and traces."""
