"""`clew simulate`: runs recorded jobs through the real scheduler on a virtual clock, with other nodes or queues.

Start with `what_if`, which is one whole run:

- `workload` reads a log or a trace, and `jobs` extracts what each application did.
- `node_specs` parses `--nodes`, and `job_sizing` adapts the jobs to those nodes.
- `driver` submits the jobs to the engine and acts as the nodes. `masters` acts as the application masters.
- `metrics` measures the recorded run and the simulated one in the same way.
"""
