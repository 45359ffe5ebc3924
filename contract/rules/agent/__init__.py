"""The rules that keep a supervised agent going."""
