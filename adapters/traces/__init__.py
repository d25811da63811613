"""Converts other schedulers' records into Clew's events, for `clew import` and `clew simulate`.

Two formats are read: the Standard Workload Format (SWF), and the log of a YARN ResourceManager. Start with `trace`,
which defines the `Trace` that both produce, and `formats`, which recognises a file and calls its reader.

- SWF: `swf_file` parses the jobs, and `swf_trace` turns them into events.
- YARN: `yarn_log` parses the log, `yarn_trace` orders what happened, and `yarn_events` gives the events for each step.

`importing` writes a trace as a new log.
"""
