"""What queries and alerts say about a run."""
