"""YARN's REST API (`/ws/v1/cluster`), in JSON, served on the server's HTTP port.

Start with `routes`, which lists every route with its handler. A handler takes a `RestCall`, sends Clew's own requests
through it, and returns YARN's JSON. `json_types` has the shared pieces of that JSON, and `error_responses` maps errors.
"""
