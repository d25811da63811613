"""Clew beside HyperQueue, Slurm and its own first release, on short tasks. Start with `__main__.py`."""
