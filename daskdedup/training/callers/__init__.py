"""What the training library that calls a sampler or a loader expects of it.

These libraries wrap a sampler without telling it: they divide its rows again, keep the epoch to
themselves, or count passes from 0 after a restart. They have no hook for that, but their objects
are on the call stack when they ask for a length or a pass. Each module here reads one library's
objects there, and imports none of them. `tests/training/test_trainers.py` runs them all for real.
"""
