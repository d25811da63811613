"""Keeps a SQL table of GPU-hours by team, where a team is a queue. Stop it or kill it at any time, and run it again.

python examples/gpu_hours.py DATABASE [--log URL] [--timeout SECONDS]
"""

import argparse
import sqlite3

import clew
from clew.events import ApplicationMoved, ClockStepped

TABLES = """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS gpu_hours (team TEXT PRIMARY KEY, hours REAL);
CREATE TABLE IF NOT EXISTS running (container TEXT PRIMARY KEY, app TEXT, team TEXT, gpus INTEGER, since INTEGER);
CREATE TABLE IF NOT EXISTS progress AS SELECT '0' AS bookmark;"""
CHARGE = """INSERT INTO gpu_hours SELECT team, gpus * (:now - since) / 3.6e6 FROM running WHERE :id IN (container, app)
ON CONFLICT (team) DO UPDATE SET hours = hours + excluded.hours"""

parser = argparse.ArgumentParser()
parser.add_argument("database")
parser.add_argument("--log", help="read this log, and not the usual server")
parser.add_argument("--timeout", type=float, help="stop when nothing has happened for so many seconds")
args = parser.parse_args()
db = sqlite3.connect(args.database)
db.executescript(TABLES)
[(bookmark,)] = db.execute("SELECT bookmark FROM progress")

for decision in clew.follow(args.log or clew.Client(), after=bookmark, timeout=args.timeout):
    now = decision.time
    with db:  # One transaction holds the decision's effects and its bookmark.
        for event in decision.events:
            match event:
                case ApplicationMoved(application_id=app, target=team):
                    db.execute(CHARGE, {"now": now, "id": app})
                    db.execute("UPDATE running SET team = ?, since = ? WHERE app = ?", (team, now, app))
                case ClockStepped(step_ms=skipped):
                    db.execute("UPDATE running SET since = since + ?", (skipped,))
        for step in decision.transitions:
            if step.kind == "container" and step.to_state == "GRANTED" and step.resource.gpus:
                row = step.id, step.application_id, step.queue, step.resource.gpus, now
                db.execute("INSERT INTO running VALUES (?, ?, ?, ?, ?)", row)
            elif step.kind == "container" and step.to_state == "COMPLETE":
                db.execute(CHARGE, {"now": now, "id": step.id})
                db.execute("DELETE FROM running WHERE container = ?", (step.id,))
        db.execute("UPDATE progress SET bookmark = ?", (decision.bookmark,))
