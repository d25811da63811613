"""Compares Clew with a real Hadoop ResourceManager, in one run and under the same load. Start at `trials.py`."""
