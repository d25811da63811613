"""The server: it keeps the cluster's state in memory, decides commands as leader, and follows the log as a standby.

This package listens on no port. `http_server/`, `yarn/` and `console/` turn what they receive into requests for
`Service`, and `bootstrap/` supplies the real log and clock. So the simulation in `tests/simulation/` can run this same
code under injected faults.

Read it in this order:
- `service.py`: the entry point of every request.
- `leader.py`: how a command becomes committed events, and when its reply may be sent.
- `server.py`: catching up, standing by, taking over, and recovering from errors.
- `handlers/`: the requests that need more than the state, such as keys, files or an agent's answer.

`wiring.py` constructs all the parts. Everything runs on one asyncio thread, the deciding thread, so the state needs no
locks. Blocking I/O goes to a thread pool (`runtime.py`), and long queries run in slices (`time_slicing.py`).
"""
