"""Answers queries about the past by replaying the log, with caches that make that fast.

To answer a query as of some position or time, `reader.py` restores the newest snapshot before that point, replays the
log from there (`replay_cursor.py`, `replica.py`), and runs on the result the same query that the leader runs on its own
state. A server does this in child processes (`query_processes.py`), so a replay never delays a decision. `clew.replay`
and `--log` do it in their own process.

There are three caches (`caches.py`):
- Snapshots (`snapshots.py`) hold the live state at intervals, and so bound every replay.
- The archive (`archive.py`) holds finished applications, containers and reservations, so that they can leave memory.
  Its rows never change, so one file serves every past position.
- The index (`index.py`, filled by `indexer.py`) finds events by subject, type and actor, and holds waits and usage over
  time. `events.py`, `audits.py` and `usage.py` answer their queries from it and the archive.

Every replay fills the caches as it goes. Each cache records which log it was built from, and how far (`stamps.py`). One
that is missing, damaged or from another log is rebuilt, and gives the same answers. `verification.py` compares them all
with a full replay.

`clew.follow` gets whole decisions and their transitions from `decision_cursor.py`. A server shares those replays among
its followers, and applies the ACLs (`decisions.py`).

Start with `reader.py`.
"""
