"""The web console, and metrics."""
