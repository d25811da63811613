"""The same RPC calls, on Hadoop 3.5's ResourceManager and on Clew. The docs list each field that only Hadoop sets."""

import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from clew.adapters.yarn.rpc import convert
from tests.adapters.yarn.rpc.client import PLAIN, RemoteError, context_frame
from tests.adapters.yarn.rpc.cluster import java_command
from tests.adapters.yarn.rpc.masters import ScriptedMaster, row, submit
from tests.adapters.yarn.rpc.test_messages import HOLDERS
from tests.processes import eventually
from tools import hadoop
from tools.real_yarn import real_yarn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PAGE = (Path(__file__).parents[4] / "docs/building/yarn-compatibility.md").read_text()
LEFT_OUT = set(re.findall(r"`(\w+)`", PAGE.partition("### Fields that replies leave out")[2].partition("\n#")[0]))
UNSERVED = (
    "getResourceProfiles",
    "getClusterNodeAttributes",
    "getAttributesToNodes",
    "getNodesToAttributes",
)


def play(connect):
    """Every reply that a client and its master get, and the outcome of each call about a feature that is off."""
    client = connect(None)
    application_id = submit(client)
    app = {"application_id": convert.application_id(application_id)}

    def report():
        return client.call("getApplicationReport", **app)

    token = eventually(lambda: (found := report().application_report).HasField("am_rm_token") and found.am_rm_token)
    attempt = {"application_attempt_id": report().application_report.current_application_attempt_id}
    eventually(
        lambda: (
            client.call(
                "getApplicationAttemptReport", **attempt
            ).application_attempt_report.yarn_application_attempt_state
            == 6
        )
    )
    master = ScriptedMaster(application_id, token)
    master.wire = connect(token)
    replies = [master.register(), master.allocate(ask=[row(1, memory=1024)])]
    while not master.granted:
        replies.append(master.allocate())
    replies += [report(), client.call("getContainers", **attempt), client.call("getApplicationAttempts", **app)]
    replies += [client.call(name) for name in ("getNewApplication", "getClusterMetrics", "getClusterNodes")]
    replies.append(client.call("getQueueInfo", queue_name="default"))
    replies.append(master.allocate(release=[master.granted[0].id]))
    while not master.ended:
        replies.append(master.allocate())
    client.call("forceKillApplication", **app)
    return replies, [outcome(client, name) for name in UNSERVED]


def outcome(client, name):
    try:
        return client.call(name).SerializeToString()
    except RemoteError as error:
        return str(error).partition(":")[0]


def fields_in(replies):
    """As `(message, field)`. Hadoop's own descriptors are used, since Clew's lack the fields that it does not set."""
    command = java_command("Descriptors", *(f"org.apache.hadoop.{name}" for name in HOLDERS.split()))
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file:
        pool.Add(file)

    def walk(message):
        for field, value in message.ListFields():
            yield message.DESCRIPTOR.name, field.name
            if field.message_type and field.name not in LEFT_OUT:
                for each in value if field.is_repeated else [value]:
                    yield from walk(each)

    kinds = (pool.FindMessageTypeByName(f"hadoop.yarn.{type(each).__name__}Proto") for each in replies)
    parsed = (
        message_factory.GetMessageClass(kind).FromString(each.SerializeToString())
        for kind, each in zip(kinds, replies, strict=True)
    )
    return {found for message in parsed for found in walk(message)}


def test_clew_sets_what_hadoop_sets_and_refuses_as_it_does(cluster, connect):
    user_token = cluster.client().create_token(user="ann").token
    ours, our_outcomes = play(lambda token: connect(cluster.servers[0]).log_in(token or user_token))
    with real_yarn(
        {"yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 0}, {}, hadoop.QUICK_START
    ) as yarn:
        yarn.start()

        def connect_to_hadoop(token):
            wire = connect(
                SimpleNamespace(rpc_port=yarn.port("resourcemanager.scheduler" if token else "resourcemanager"))
            )
            if token:
                return wire.log_in(token)
            wire.socket.sendall(PLAIN + context_frame())
            return wire

        theirs, their_outcomes = play(connect_to_hadoop)

    assert our_outcomes == their_outcomes
    assert {field for _, field in fields_in(theirs) - fields_in(ours)} == LEFT_OUT
