"""What a consumer of the published topics sees, and what must be true of it."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache
from io import BytesIO

from fastavro import parse_schema, schemaless_reader

from clew.adapters.avro.registry import PREFIX_BYTES, PUBLISHED, versions_in
from clew.adapters.publisher.topics import REPORT_TOPICS
from clew.adapters.serialization import from_plain
from clew.core.access.caller import CLEW
from clew.core.applications.reports import MAX_PAGE, ListApplications, ListAttempts
from clew.core.containers.reports import ListContainers
from clew.core.nodes.reports import ListNodes
from clew.core.queries.base import QueryContext
from clew.core.queues.reports import ListQueues
from clew.core.reservations.reports import ListReservations
from clew.core.schedules.reports import ListSchedules
from clew.core.state.volatile import VolatileState
from tools.lifecycles import DESCRIPTIONS

LIFECYCLES = {lifecycle.name: lifecycle for lifecycle in DESCRIPTIONS}
# These change with no event about their subject: as time passes, or with another leader or node.
DRIFTING = {
    "application": {"usage", "run_ms", "wait_ms", "tracking_url"},
    "container": {"run_ms", "log_url", "host"},
    "reservation": {"occurrence", "at_risk", "diagnostics"},
}


def decode_avro(value):
    """As plain values, with times in epoch milliseconds."""
    record = schemaless_reader(BytesIO(value[PREFIX_BYTES:]), _parsed(value[:PREFIX_BYTES]))
    return plain(record)


def plain(record):
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    return json.loads(json.dumps(record, default=lambda time: (time - epoch) // timedelta(milliseconds=1)))


@cache
def _parsed(prefix):
    return parse_schema(versions_in(PUBLISHED)[prefix].schema)


def answers(cluster):
    """Every report that the queries give, by kind and id, and the state of every attempt."""
    view = QueryContext(cluster, CLEW, cluster.time, VolatileState())
    apps = ListApplications(limit=MAX_PAGE).answer(view)
    ids = [app.application_id for app in apps]
    reports = {
        "application": {app.application_id: app for app in apps},
        "container": {c.container_id: c for each in ids for c in ListContainers(each, 0, MAX_PAGE).answer(view)},
        "node": {node.name: node for node in ListNodes().answer(view)},
        "queue": {queue.name: queue for queue in ListQueues().answer(view)},
        "reservation": {each.reservation_id: each for each in ListReservations(ended=True).answer(view)},
        "schedule": {each.schedule_id: each for each in ListSchedules().answer(view)},
    }
    return reports, {attempt.attempt_id: attempt.state for each in ids for attempt in ListAttempts(each).answer(view)}


class Consumed:
    """The last value of each key of the compacted topics, and all the transitions."""

    def __init__(self):
        self.tables, self.transitions = defaultdict(dict), []

    def add(self, suffix, key, value):
        if suffix == "transitions":
            assert key == value["id"]
            self.transitions.append(value)
        elif value is None:
            self.tables[suffix].pop(key, None)
        else:
            self.tables[suffix][key] = value

    def report(self, kind, key):
        topic = REPORT_TOPICS[kind]
        fields = self.tables[topic.suffix][key] | {"client_token": None}
        return from_plain({name: fields[name] for name in topic.record.__struct_fields__}, topic.record)

    def check(self, cluster):
        """The last record of each key is the query's answer, and each id's transitions lead legally to its state."""
        reports, attempts = answers(cluster)
        for kind, topic in REPORT_TOPICS.items():
            assert set(self.tables[topic.suffix]) == set(reports[kind])
            for key, answer in reports[kind].items():
                assert _steady(kind, self.report(kind, key)) == _steady(kind, answer)
        states = {
            (kind, key): report.phase if kind == "container" else report.state
            for kind, by_id in reports.items()
            for key, report in by_id.items()
        }
        assert self._states() == states | {("attempt", key): state for key, state in attempts.items()}

    def _states(self):
        states = {}
        assert [each["position"] for each in self.transitions] == sorted(each["position"] for each in self.transitions)
        for each in self.transitions:
            lifecycle, key, old, new = (
                LIFECYCLES[each["kind"]],
                (each["kind"], each["id"]),
                each["from_state"],
                each["to_state"],
            )
            assert old == states.pop(key, "NEW" if lifecycle.initial == "NEW" else None), each
            if old and new:
                assert any(steps.get(old) == new for steps in lifecycle.table.values()), each
            else:
                assert new == lifecycle.initial or each["kind"] in ("node", "queue", "schedule"), each
            if new:
                states[key] = new
        return states


def _steady(kind, report):
    return {name: getattr(report, name) for name in report.__struct_fields__ if name not in DRIFTING.get(kind, ())}
