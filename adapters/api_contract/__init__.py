"""The HTTP API's contract, which the client and the server share: its requests, routes and errors. It does no I/O.

Start with `routes.py`, the table of every route. Most requests in it are the core's own commands and queries. The rest
are defined here, because only a server or the history can answer them. `http_server/` serves the table, and `client/`
calls it.
"""
