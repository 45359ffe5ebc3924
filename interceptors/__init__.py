"""What a worker puts around workflows."""
