"""`RecoveryPlugin`, and the parts that it adds to a user's worker."""
