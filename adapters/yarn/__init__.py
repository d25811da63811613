"""What YARN's REST API and its RPC protocols have in common."""
