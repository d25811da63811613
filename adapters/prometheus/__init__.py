"""The `/metrics` endpoint, in the text format that Prometheus scrapes. `exporter.py` holds all of it."""
