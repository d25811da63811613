"""Clew: a cluster resource manager whose only truth is its event log."""
