"""Containers: room on one node, and the process that runs in it."""
