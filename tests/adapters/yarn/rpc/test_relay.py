"""`clew agent --rpc-port`."""

from types import SimpleNamespace

from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.adapters.yarn.rpc.masters import start_master
from tests.processes import free_port


def test_a_master_reaches_whichever_server_leads_through_its_node(tmp_path, connect):
    node = SimpleNamespace(rpc_port=free_port())
    with YarnCluster(tmp_path) as cluster:
        leader = cluster.add_server()
        cluster.add_server()
        agent = cluster.add_agent("remote", "--rpc-port", node.rpc_port)
        master = start_master(cluster, connect(leader).log_in(leader.token), connect)
        first, second = master.obtain(2)
        assert (first.node_id.host, first.node_id.port) == ("127.0.0.1", node.rpc_port)

        master.connect(connect(node))
        assert list(master.start(first).succeeded_requests) == [first.id]

        leader.kill()
        assert master.wire.rest() == b""
        cluster.clew("run", "--", "true")
        master.connect(connect(node))
        assert list(master.start(second).succeeded_requests) == [second.id]

        assert agent.stop() == 0
        assert "Traceback" not in agent.output
