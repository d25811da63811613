"""YARN's three RPC protocols, on one port, for Hadoop's Java clients and the frameworks that are built on them.

`listener` accepts connections, `connection` reads their frames, and `methods` finds the function that turns a call into
Clew's own requests. Nothing here decides anything.
"""
