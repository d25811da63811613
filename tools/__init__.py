"""Code for developing Clew. It is not installed."""
