"""A 2 GiB file's way up, to a node and back through a store, and how soon containers start with a 200 MB archive.

Memory is each process's own high-water mark. The archive is like a conda environment: 20,000 files, compressed by gzip.
Last, a plain job's start with no store is compared with the same on 0.1.0.
"""

import argparse
import filecmp
import io
import os
import random
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.start import CLOCK, started_ms
from clew import Client, Resource, Submission
from tests.processes import CLEW, Processes
from tests.released import released_clew
from tools import seaweedfs

FILES_PER_MB = 100
PLAIN_JOBS = 100
PARTS = ["folder", "s3", "archive", "plain"]
_SAMPLE_SECONDS = 0.05


def peak_mb(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
    return 0


def run_and_measure(cluster: Processes, *arguments: object) -> tuple[str, Counter[str]]:
    """Run a command. Returns its output, and the peak memory of each kind of process meanwhile."""
    daemons = {"server": cluster.servers[0].process, "agent": cluster.agents["node1"].process}
    pids = {name: daemon.pid for name, daemon in daemons.items() if daemon.poll() is None}
    for pid in pids.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    peaks = Counter[str]()
    with subprocess.Popen(
        [*CLEW, *map(str, arguments)], env=cluster.env(), stdout=subprocess.PIPE, text=True
    ) as client:
        while client.poll() is None:
            below = psutil.Process(pids["agent"]).children(recursive=True) if "agent" in pids else []
            peaks |= Counter({name: peak_mb(pid) for name, pid in (pids | {"client": client.pid}).items()})
            peaks |= Counter({"the agent's children": max((peak_mb(each.pid) for each in below), default=0)})
            time.sleep(_SAMPLE_SECONDS)
        assert client.stdout and not client.returncode
        return client.stdout.read().strip(), peaks


def round_trip(cluster: Processes, store: str, file_mb: int) -> None:
    cluster.add_server("--store", store)
    agent = cluster.add_agent("node1", "--store", store)
    file, back = cluster.folder / "big.bin", cluster.folder / "back.bin"
    with file.open("wb") as out:
        out.writelines(os.urandom(2**20) for _ in range(file_mb))
    _, idle = run_and_measure(cluster, "run", "--", "sleep", 1)

    def step(what: str, *arguments: object) -> str:
        began = time.monotonic()
        output, peaks = run_and_measure(cluster, *arguments)
        above = ", ".join(f"{name} {max(peak - idle[name], 0)}" for name, peak in peaks.items())
        print(f"  {what}: {time.monotonic() - began:.1f} s. MiB above idle: {above}", flush=True)
        return output

    job = ["--file", file, "--keep", "big.bin", "--", "sh", "-c", "echo $CLEW_APPLICATION_ID"]
    app = step("Up, to the node, and saved", "run", *job)
    while cluster.json("app", "status", app)["results"]["state"] == "SAVING":
        step("Still saving", "run", "--", "sleep", 5)
    step("Submitted again, unchanged", "run", "--detach", "--file", file, "--label", "none", "--", "true")
    agent.stop()
    step("Back, from the store", "app", "fetch", app, "big.bin", back)
    assert filecmp.cmp(file, back, shallow=False)


def write_environment(path: Path, size_mb: int) -> None:
    """A few large files and many small ones, which compress to about a third, as programs and their sources do."""
    rng, count = random.Random(0), size_mb * FILES_PER_MB
    weights = [1 / (number + 10) for number in range(count)]
    scale = size_mb * 10**6 / sum(weights)
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for number, weight in enumerate(weights):
            noise = rng.randbytes(int(weight * scale))
            content = b"".join(noise[start : start + 256] * 3 for start in range(0, len(noise), 256))
            entry = tarfile.TarInfo(f"lib/python/site-packages/package{number // 200}/part{number // 10}/{number}.py")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def start(client: Client, archive: Path, command: str) -> tuple[str, float]:
    """Returns the application, and the seconds from its acceptance until its command ran."""
    job = Submission(command=["sh", "-c", f"date +%s.%N; {command}"], archives=[archive], resource=Resource(512, 1))
    app = client.submit_application(job)
    while not (containers := [each for each in client.get_containers(app) if each.state != "NEW"]):
        time.sleep(_SAMPLE_SECONDS)
    started = float(next(filter(None, client.read_output(containers[0].container_id, follow=True))))
    return app, started - client.get_application_report(app).start_time / 1000


def archive_starts(cluster: Processes, archive_mb: int) -> None:
    cluster.add_server()
    cluster.add_agent()
    client, archive = cluster.client(), cluster.folder / "env.tar.gz"
    write_environment(archive, archive_mb)
    print(f"An archive of {archive.stat().st_size / 1e6:.0f} MB, with {archive_mb * FILES_PER_MB:,} files:")
    app, first = start(client, archive, "echo result > env/lib/result")
    print(f"  The first container: {first:.2f} s", flush=True)
    client.wait_for_application(app)
    (work,) = cluster.folder.glob("node1/home/nodes/*/containers/*/work")
    print(f"  It left {sum(each.lstat().st_blocks for each in work.rglob('*')) // 2:,} KiB in its directory")
    for what in ("The second, after it", "A third, while the second runs"):
        _, seconds = start(client, archive, "sleep 600")
        print(f"  {what}: {seconds:.2f} s, or 1/{first / seconds:.0f} of the first", flush=True)
    cluster.clear()


def plain_starts(today: Processes, released: Processes) -> None:
    """The two clusters take turns, so that other load on the machine slows both alike."""
    delays: dict[Client, list[float]] = {}
    for cluster, program in ((today, CLEW), (released, released_clew())):
        cluster.add_server(program=program)
        cluster.add_agent(program=program)
        delays[cluster.client()] = []
    for _ in range(PLAIN_JOBS):
        for client, measured in delays.items():
            before = time.time() * 1000
            measured.append(started_ms(client, Submission(command=CLOCK)) - before)
    now, then = map(statistics.median, delays.values())
    print(f"With no store, from submission to process start: median {now:.1f} ms, and {then:.1f} ms on 0.1.0")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-mb", type=int, default=2048, help="over 256, or it does not go through the store")
    parser.add_argument("--archive-mb", type=int, default=200)
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    for kind in options.only or PARTS:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = f"file://{folder}/store"
            if kind == "s3":
                os.environ |= seaweedfs.environment(stack.enter_context(seaweedfs.seaweedfs()).endpoint)
                url = f"s3://{seaweedfs.BUCKET}/benchmark"
            processes = stack.enter_context(Processes(folder))
            if kind == "archive":
                archive_starts(processes, options.archive_mb)
            elif kind == "plain":
                (folder / "released").mkdir()
                plain_starts(processes, stack.enter_context(Processes(folder / "released")))
            else:
                print(f"A file of {options.file_mb:,} MiB, with {'SeaweedFS' if kind == 's3' else 'a folder'}:")
                round_trip(processes, url, options.file_mb)
