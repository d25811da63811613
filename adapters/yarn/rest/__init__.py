"""YARN's REST API, in JSON. Each route turns a request into Clew's own, and the answer into YARN's shape."""
