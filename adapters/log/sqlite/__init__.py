"""The log of one machine: a SQLite file, and a folder of blobs beside it."""
