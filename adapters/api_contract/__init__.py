"""The HTTP API as both its ends know it: requests, routes and errors."""
