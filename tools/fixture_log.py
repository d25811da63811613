"""Writes a log with every type of event, and its expected answers, which all later versions must be able to read.

Run `python -m tools.fixture_log` before a release that adds events. It rewrites only the current version's fixture:
those of released versions never change.
"""

import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import clew
from clew.adapters.log.interface import Record
from clew.adapters.log.urls import open_log
from clew.adapters.serialization import to_json
from tests.adapters.history.every_event import world_of_every_event

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures"
_MAY_CHANGE = {"sentence", "fair_share", "steady_fair_share", "at_risk"}
"""Fields that depend on wording or policy, and not only on the log."""


def answers(url: str) -> dict[str, Any]:
    with clew.replay(url) as log:
        end, first_of_type = log.position, {event.type: event for event in reversed(list(log.events()))}
        found: dict[str, Any] = {"head": log.verify().head, "events": dict(sorted(first_of_type.items()))}
    for position in (end // 3, 2 * end // 3, end):
        with clew.replay(url, position) as log:
            apps = log.get_applications()
            found[f"at {position}"] = {
                "cluster": log.get_cluster_metrics(),
                "applications": apps,
                "attempts": [log.get_application_attempts(app.application_id) for app in apps],
                "containers": [log.get_containers(app.application_id) for app in apps],
                "nodes": log.get_node_reports(),
                "queues": log.get_all_queues(),
                "reservations": log.list_reservations(ended=True),
                "usage": {by: log.get_usage(by) for by in ("user", "queue", "app")},
            }
    fixed: dict[str, Any] = json.loads(to_json(found), object_hook=_without_what_may_change)
    return fixed


def _without_what_may_change(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _MAY_CHANGE}


def main() -> None:
    world, folder = world_of_every_event(), FOLDER / clew.__version__
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        url = f"sqlite:///{scratch}/events.db"
        with closing(open_log(url, create=True)) as log, closing(log.fence()) as writer:
            writer.append([Record("", value) for value in world.log])
        (folder / "answers.json").write_text(json.dumps(answers(url), indent=1) + "\n")
        shutil.copyfile(f"{scratch}/events.db", folder / "events.db")
    print(f"Wrote {len(world.log):,} events to {folder}.")


if __name__ == "__main__":
    main()
