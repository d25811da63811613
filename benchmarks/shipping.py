"""The leader's memory while it takes a 100 MiB file and sends it to many nodes, and while output is read through it.

Beyond eight real agents, a node is a connection with an agent's token that runs one task and reads the whole file.
"""

import argparse
import asyncio
import os
import resource
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import uvloop

from clew import Resource, Submission
from clew.adapters.api_contract.requests import Submit
from clew.adapters.client.agent_link import HttpLink
from clew.adapters.client.transport import Transport
from clew.core.nodes.protocol import NodeDescription, ShippedFile
from tests.processes import Processes, ServerProcess, eventually
from tools.broker import broker

REAL_NODES, READERS = 8, 200
WHOLE_NODE = Resource(1024, 1)


@contextmanager
def measured(server: ServerProcess, what: str, idle_mb: int) -> Iterator[None]:
    """The peak is the kernel's own high-water mark of resident memory, so no spike is missed."""
    process, folder = psutil.Process(server.process.pid), Path(f"/proc/{server.process.pid}")
    (folder / "clear_refs").write_text("5")
    began, cpu = time.monotonic(), sum(process.cpu_times()[:2])
    yield
    peak_mb = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
    seconds, cpu = time.monotonic() - began, sum(process.cpu_times()[:2]) - cpu
    print(f"  {what}: {peak_mb - idle_mb} MiB above idle, in {seconds:.1f} s with {cpu:.1f} s of its CPU", flush=True)


async def fetch_all(server: ServerProcess, path: str, tokens: list[str]) -> list[int]:
    """Fetch the path once with each token, concurrently. Returns the sizes of the replies."""

    async def fetch(token: str) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)
        writer.write(f"GET {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n".encode())
        size = 0
        with closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), await reader.read()
            while piece := await reader.read(2**20):
                size += len(piece)
        return size

    return await asyncio.gather(*map(fetch, tokens))


def measure(cluster: Processes, nodes: int, file_mb: int) -> None:
    server, file = cluster.add_server("--node-timeout", "1h"), cluster.folder / "data"
    file.write_bytes(os.urandom(file_mb << 20))
    client = cluster.client()
    for _ in range(REAL_NODES):
        cluster.add_agent(memory="1G", vcores=1)
    idle_mb = psutil.Process(server.process.pid).memory_info().rss >> 20

    with measured(server, f"An upload, and {REAL_NODES} real agents", idle_mb):
        command = ["head", "-c", "2M", "data"]
        app = client.submit_application(
            Submission(command=command, files=[file], tasks=REAL_NODES, resource=WHOLE_NODE)
        )
        assert client.wait_for_application(app, timeout=600).final_status == "SUCCEEDED"
    with measured(server, f"{READERS} readers of 2 MiB of output", idle_mb):
        path = f"/v1/containers/{client.get_containers(app)[0].container_id}/log"
        assert min(uvloop.run(fetch_all(server, path, [server.token] * READERS))) >= 2 * 2**20
    for agent in cluster.agents.values():
        agent.stop()

    tokens = [client.create_token(agent=f"simulated{number}").token for number in range(nodes)]
    for number, token in enumerate(tokens):
        link = HttpLink(server.url, node=f"simulated{number}", token=token)
        link.register(NodeDescription(name=f"simulated{number}", instance="one", host="127.0.0.1", capacity=WHOLE_NODE))
        link.transport.close()
    with closing(Transport(server.url, token=server.token)) as transport, file.open("rb") as source:
        shipped = ShippedFile("data", transport.upload(source))
        transport.send(Submit(Submission(command=["true"], tasks=nodes, resource=WHOLE_NODE).spec((shipped,))))
    eventually(lambda: client.get_cluster_metrics().containers == nodes)
    with measured(server, f"{nodes:,} simulated nodes", idle_mb):
        assert set(uvloop.run(fetch_all(server, f"/v1/files/{shipped.digest}", tokens))) == {file_mb << 20}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--file-mb", type=int, default=100, help="2 at least")
    parser.add_argument("--log", choices=["sqlite", "kafka"], action="append")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for kind in options.log or ["sqlite", "kafka"]:
        print(f"On {kind}:")
        with ExitStack() as stack:
            url = f"kafka://{stack.enter_context(broker())}/bench-{uuid.uuid4().hex[:8]}" if kind == "kafka" else None
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            measure(stack.enter_context(Processes(folder, url)), options.nodes, options.file_mb)
