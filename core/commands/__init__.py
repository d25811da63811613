"""The engine that executes commands, their base class, and the commands about the cluster as a whole.

Start with `engine.py`, and then `base.py`. Most commands are defined in their concept's `commands.py`.
"""
