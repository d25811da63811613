"""Containers: resources granted on one node, and the process that runs in them.

Start with `lifecycle.py` and `state.py`. The scheduler grants containers, and `applications/decisions.py` starts and
ends them. The command and the decisions in this folder are those of resizing.
"""
