"""Reading and checking the policy file."""
