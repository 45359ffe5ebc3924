"""The worker, the embedded server, the connection and telemetry set-up."""
