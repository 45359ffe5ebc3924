"""The folder of one run: its log and its other files."""
