"""Assembles the other adapters into things that run, with real sockets, files and threads.

- `server_runner.py`: a server, for `clew serve` and `clew up`. Start here.
- `agent_runner.py`: an agent, for `clew agent` and `clew up`.
- `local_cluster.py`: both in the caller's process, as `clew.LocalCluster`.
- `replay.py` and `restore.py`: a log opened without a server, to query it or to restore it.
"""
