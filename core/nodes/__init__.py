"""Nodes: the machines that run containers. Each has an agent, which plays the part of YARN's NodeManager.

Start with `protocol.py`, which has the messages between an agent and the leader. `commands.py` handles what agents and
operators send, and `agent_order_reports.py` builds the list of containers that an agent should run.
"""
