"""The node agent (`clew agent`), which is Clew's NodeManager: it runs containers on one machine and reports on them.

The agent long-polls the leader for orders, which list every container that should be on the node. That poll is also its
heartbeat (`heartbeat.py`). The reconciler compares the orders with what is running, launches or stops containers to
make the two match, and builds a report of every container's status (`reconciler.py`). Orders and reports both hold
whole states, so a lost or repeated message does no harm.

To launch a container, the agent downloads its shipped files, records the launch in a new directory (`work_dir.py`), and
starts a supervisor process for it (`process_runtime.py`). The directory exists before the process does, so a container
starts at most once. The supervisor runs the command, enforces its limits, and writes its output and exit status to that
directory (`supervision/`). Containers therefore keep running while the agent or the leader is down, and a restarted
agent recovers them from their directories.

One thread owns all the state (`event_loop.py`). Anything that blocks runs on another thread and posts its result back:
calls to the leader, reads of output (`file_reads.py`), disk checks (`disk_monitor.py`) and the removal of old files
(`retained_files.py`).

Start with `agent.py`, which connects these parts, and then read `reconciler.py`.
"""
