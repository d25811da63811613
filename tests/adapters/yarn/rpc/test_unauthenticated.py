"""Connections with no token are bounded, on a server's RPC port and on a node's."""

import select
from types import SimpleNamespace

import pytest

from clew.adapters.yarn.rpc import relay
from tests.adapters.yarn.rpc.client import PLAIN, RemoteError, context_frame
from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.processes import CLEW, Processes, eventually, free_port


def are_closed(wires):
    poll = select.poll()
    for each in wires:
        poll.register(each.socket, select.POLLIN)
    return len(poll.poll(0)) == len(wires)


def test_the_oldest_unauthenticated_connections_are_closed_to_admit_a_user(tmp_path, connect):
    with Processes(tmp_path) as cluster:
        port, few_descriptors = free_port(), ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *CLEW]
        server = cluster.add_server("--rpc-port", port, program=few_descriptors)
        server.rpc_port = port
        early, nameless = connect(server).log_in(server.token), connect(server)
        early.call("getClusterMetrics")
        nameless.socket.sendall(PLAIN + context_frame())
        with pytest.raises(RemoteError, match="needs a token"):
            nameless.call("getClusterMetrics")

        silent = [connect(server) for _ in range(260)]

        eventually(lambda: are_closed([nameless, *silent[:-64]]), timeout=20)
        for user in early, connect(server).log_in(server.token):
            assert user.call("getClusterMetrics").cluster_metrics.num_node_managers == 0
        assert "Traceback" not in server.output


def test_a_node_relays_only_so_many_new_connections(tmp_path, connect):
    node = SimpleNamespace(rpc_port=free_port())
    with YarnCluster(tmp_path) as cluster:
        server = cluster.add_server()
        agent = cluster.add_agent("remote", "--rpc-port", node.rpc_port)

        silent = [connect(node) for _ in range(relay.MAX_PENDING + 20)]

        eventually(lambda: are_closed(silent[:20]), timeout=20)
        assert connect(node).log_in(server.token).call("getClusterMetrics").cluster_metrics.num_node_managers == 1
        assert agent.stop() == 0
        assert "Traceback" not in agent.output
