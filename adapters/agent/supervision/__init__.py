"""The process that stays with one container, so that its output, limit and exit status outlive the agent.

Supervisors load this package on its own, without `clew`, to stay small. Its modules import only each other
(relatively), the standard library, msgspec and psutil.
"""
