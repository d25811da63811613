"""Clew's rules, with no I/O, clock, randomness or threads. Internal."""
