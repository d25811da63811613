"""Exports a log to a file, and creates a new log from an export (`clew export` and `clew import`).

Start with `exporting` and `restoring`. The file formats are in `avro_file`, `json_lines` and `parquet`. The first two
hold every event exactly, and can be imported again. Parquet is for analysis only.

`traces` and `simulation` also read and write logs without a server, and share these parts: `input_file` reads a user's
file, `log_scanner` replays a log, `recorder` runs the engine, and `new_log` creates a log atomically.
"""
