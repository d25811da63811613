"""Handlers for the requests that the core cannot answer from the state alone.

They need something that only a server has: its keys, its id issuer, its stored files or its connections to agents. Each
class registers its methods with `Service.handle`, and `wiring.py` constructs it. A plain command or query needs no
handler. `submissions.py` is a good first example.
"""
