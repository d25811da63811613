"""Serves the HTTP API."""
