import socket
from types import SimpleNamespace

import pytest

from clew.adapters.hadoop_rpc.relay import relaying
from tests.adapters.hadoop_rpc.masters import start_master
from tests.processes import free_port


@pytest.fixture
def relay():
    listening = socket.create_server(("127.0.0.1", 0))
    relay = SimpleNamespace(rpc_port=listening.getsockname()[1], leader_port=free_port())
    with relaying(listening, lambda: ("127.0.0.1", relay.leader_port)):
        yield relay


def test_a_master_reaches_whoever_leads_now_through_a_relay(cluster, ann, connect, relay):
    master = start_master(cluster, ann, connect)
    (container,) = master.obtain(1)
    assert connect(relay).rest() == b""

    relay.leader_port = cluster.servers[0].rpc_port
    master.connect(connect(relay))

    assert list(master.start(container).succeeded_requests) == [container.id]
