"""Runs a computation on two Dask workers: python sum_of_squares.py [NETWORK_INTERFACE]"""

import sys

from clew_cluster import ClewCluster
from distributed import Client
from distributed.utils import get_ip_interface

if __name__ == "__main__":
    # Anyone who can reach Dask's ports can run code as you. "lo" suits a cluster of one machine.
    interface = sys.argv[1] if len(sys.argv) > 1 else "lo"
    dashboard = {"dashboard_address": f"{get_ip_interface(interface)}:0"}
    with (
        ClewCluster(
            cores=1, memory="1GiB", walltime="00:10:00", interface=interface, scheduler_options=dashboard
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(client.submit(sum, client.map(lambda n: n * n, range(100))).result())
