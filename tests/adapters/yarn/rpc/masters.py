"""An application master whose RPC calls are made one by one by the test."""

from clew.adapters.yarn.rpc import convert
from tests.processes import eventually


def row(count, location="*", *, memory=64, priority=1, **fields):
    """A `ResourceRequest`: one row of YARN's table of asks."""
    size = {"memory": memory, "virtual_cores": 1}
    return {
        "resource_name": location,
        "num_containers": count,
        "capability": size,
        "priority": {"priority": priority},
    } | fields


def submit(client, command=None, *, launch=(), **fields):
    """Submit an application. Without a command, its master is unmanaged."""
    application_id = client.call("getNewApplication").application_id
    context = {
        "application_id": application_id,
        "unmanaged_am": command is None,
        "resource": {"memory": 64, "virtual_cores": 1},
        "am_container_spec": {"command": [command or ""], **dict(launch)},
    }
    client.call("submitApplication", application_submission_context=context | fields)
    return convert.application_text(application_id)


def start_master(cluster, client, connect, **fields):
    application_id = submit(client, **fields)
    report = client.call("getApplicationReport", application_id=convert.application_id(application_id))
    master = ScriptedMaster(application_id, report.application_report.am_rm_token)
    master.connect(connect(cluster.servers[0]))
    master.register()
    return master


def ids_of(items):
    """The ids of containers, or of container statuses."""
    return [convert.container_text(getattr(each, "id", None) or each.container_id) for each in items]


class ScriptedMaster:
    def __init__(self, application_id, token):
        self.application_id, self.token = application_id, token
        self.granted, self.ended, self.updated, self.refused = [], [], [], []

    def connect(self, wire):
        self.wire = wire.log_in(self.token)

    def register(self):
        self.response_id = 0
        return self.wire.call("registerApplicationMaster", host="127.0.0.1")

    def allocate(self, **fields):
        response = self.wire.call("allocate", response_id=self.response_id, **fields)
        self.response_id = response.response_id
        self.granted += response.allocated_containers
        self.ended += response.completed_container_statuses
        self.updated += response.updated_containers
        self.refused += response.update_errors
        if response.HasField("am_rm_token"):
            self.token = response.am_rm_token
        return response

    def until(self, condition):
        return eventually(lambda: self.allocate() and condition())

    def obtain(self, count, *rows, **fields):
        before = len(self.granted)
        self.allocate(ask=rows or [row(count, **fields)])
        self.until(lambda: len(self.granted) >= before + count)
        return self.granted[before:]

    def start(self, container, command="sleep 600", **fields):
        request = {
            "container_token": container.container_token,
            "container_launch_context": {"command": [command], **fields},
        }
        return self.wire.call("startContainers", start_container_request=[request])
