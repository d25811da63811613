"""Whole processes: a server, a node, a cluster of both, and a log opened with no server."""
