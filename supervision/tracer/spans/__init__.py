"""The observer that notes when the run has its hands on each file. `effects.authorship` reads its notes."""
