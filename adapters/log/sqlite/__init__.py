"""The log for one machine: a SQLite file, with a folder of blobs beside it. Start with `log.py`."""
