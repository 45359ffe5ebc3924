"""The embedded Temporal server, and the services that start on first use."""
