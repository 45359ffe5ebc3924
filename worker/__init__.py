"""The plugin, a home's own worker, the embedded server, and their connections and monitoring."""
