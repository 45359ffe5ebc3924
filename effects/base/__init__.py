"""What every kind of effect shares: the `Effect` class, and recording and reverting one."""
