"""The rules of a run: what each request and each report does to its state."""
