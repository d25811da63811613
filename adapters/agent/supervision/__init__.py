"""The supervisor: a small process that watches one container at a time, and lets the container outlive the agent.

It starts the command, enforces its limits, captures its output and records its exit status. Start with `messages.py`,
the protocol between agent and supervisor, and then read `supervisor.py`.

Supervisors load this package without `clew`, to stay small. Its modules therefore import only each other (relatively),
the standard library, msgspec and psutil. They do so at the top of the file and never lazily, because Clew may be
upgraded while a supervisor runs.
"""
