"""What every kind of effect shares: the `Effect` class, the registry of kinds, and the recorder."""
