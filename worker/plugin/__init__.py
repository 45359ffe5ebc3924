"""`RecoveryPlugin`."""
