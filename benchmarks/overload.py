"""A server with no nodes, and 2,000 callers that submit without pause and ignore Retry-After.

The server must refuse the excess with Retry-After, keep all that it acknowledged, and stop growing.
"""

import asyncio
import resource
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import uvloop

from tests.processes import Processes, ServerProcess

CALLERS = 2_000
SECONDS = 90
BODY = '{"spec": {"launch": {"command": ["true"]}}}'


async def submit_until(deadline: float, server: ServerProcess, replies: Counter[str]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)
    headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {len(BODY)}"
    while time.monotonic() < deadline:
        writer.write(f"POST /v1/applications HTTP/1.1\r\n{headers}\r\n\r\n{BODY}".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        await reader.readexactly(int(head.partition("content-length: ")[2].partition("\r")[0]))
        replies[head.split()[1] + (" with Retry-After" if "retry-after: " in head else "")] += 1
    writer.close()


async def flood(cluster: Processes, server: ServerProcess) -> None:
    replies: Counter[str] = Counter()
    client, process, deadline = cluster.client(), psutil.Process(server.process.pid), time.monotonic() + SECONDS
    callers = asyncio.gather(*(submit_until(deadline, server, replies) for _ in range(CALLERS)))
    waits, memory = [], []
    while not callers.done():
        await asyncio.sleep(1)
        began = time.monotonic()
        await asyncio.to_thread(client.get_cluster_metrics)
        waits.append(time.monotonic() - began)
        if replies["503 with Retry-After"]:
            memory.append(process.memory_info().rss >> 20)
    await callers
    print("Replies:", ", ".join(f"{count:,} of {kind}" for kind, count in replies.items()))
    print(f"The server has {sum(client.get_cluster_metrics().applications.values()):,} applications.")
    print(f"A query meanwhile: median {statistics.median(waits):.2f} s, worst {max(waits):.2f} s.")
    if memory:
        print(f"Its memory: {memory[0]} MiB at the first refusal, at most {max(memory)}, and {memory[-1]} at the end.")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        uvloop.run(flood(processes, processes.add_server("--max-user-applications", 10**9)))
