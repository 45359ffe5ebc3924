"""The plugin's Temporal interceptors, which journal a workflow's steps and hold them at the gate."""
