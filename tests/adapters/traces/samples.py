"""Writes small SWF files and ResourceManager logs for tests."""

from datetime import UTC, datetime, timedelta

from clew.adapters.export_import.input_file import InputFile
from clew.adapters.traces.formats import kind_of, read_trace
from clew.adapters.traces.importing import import_trace

START = 1_000_000_000
HEADER = f"; UnixStartTime: {START}\n; MaxProcs: 8\n"


def job(number, submit, run, cores, *, wait=0, limit=-1, kb=-1, status=1, user=1, queue=-1):
    fields = number, submit, wait, run, cores, -1, -1, cores, limit, kb, status, user, 1, -1, queue, -1, -1, -1
    return " ".join(map(str, fields)) + "\n"


def trace_of(path, content=None, zone=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    source = InputFile(path)
    return read_trace(source, kind_of(source), zone)


def imported(folder, content, zone=None, name="log"):
    url = f"sqlite:///{folder / name}.db"
    return import_trace(trace_of(folder / "trace", content, zone), url), url


def reasons(findings):
    return {finding.reason: finding.count for finding in findings}


class YarnLog:
    """A ResourceManager's log. Each line comes a second after the last."""

    def __init__(self, start=datetime(2020, 1, 1, tzinfo=UTC), zone=UTC):
        self.now, self.zone, self.text = start, zone, ""

    @property
    def milliseconds(self):
        return int(self.now.timestamp() * 1000)

    def write(self, logger, message):
        self.now += timedelta(seconds=1)
        self.text += f"{self.now.astimezone(self.zone):%Y-%m-%d %H:%M:%S},000 INFO org.apache.{logger}: {message}\n"

    def start(self):
        self.write("ResourceManager", "STARTUP_MSG: \n/*****\nSTARTUP_MSG: Starting ResourceManager")

    def add_node(self, name):
        size = "<memory:8192, vCores:8, yarn.io/gpu: 2>"
        message = f"NodeManager from node h(cmPort: 1 httpPort: 2) registered with capability: {size}"
        self.write("ResourceTrackerService", f"{message}, assigned nodeId {name}")

    def transition(self, subject, *states):
        for state in states:
            verb = "Container Transitioned" if subject.startswith("container") else "State change"
            self.write("Impl", f"{subject} {verb} from EARLIER to {state} on event = SOMETHING")

    def submit(self, number, queue="default"):
        app = f"application_1_{number:04}"
        self.transition(app, "NEW_SAVING")
        self.write("CapacityScheduler", f"Accepted application {app} from user: ann, in queue: {queue}")
        return app

    def allocate(self, container, node):
        self.transition(container, "ALLOCATED")
        self.write(
            "SchedulerNode", f"Assigned container {container} of capacity <memory:1024, vCores:1> on host {node},"
        )

    def start_master(self, number, attempt, node):
        attempt_id, master = (
            f"appattempt_1_{number:04}_{attempt:06}",
            f"container_e07_1_{number:04}_{attempt:02}_000001",
        )
        self.transition(attempt_id, "SCHEDULED")
        self.allocate(master, node)
        self.transition(attempt_id, "ALLOCATED_SAVING", "LAUNCHED")
        self.transition(master, "RUNNING")
        self.transition(attempt_id, "RUNNING")
        return attempt_id, master
