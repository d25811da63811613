"""Serves the HTTP API that `api_contract/` defines, with Starlette on uvicorn.

Start with `endpoints.py`, which turns an HTTP request into a call of the server's `Service`. `app.py` mounts the
routes, and `authentication.py` identifies callers. The other modules limit what a slow client, or a large request or
reply, can cost the server.
"""
