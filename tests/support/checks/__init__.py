"""Judges that do not rely on takeback's own records."""
