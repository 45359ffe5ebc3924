"""The tracer: the small process that sees each call by which a run's processes change a file, connect or exec.

To act on what it sees, write an `Observer` (`observer.py`) and list it in `observers.py`.
"""
