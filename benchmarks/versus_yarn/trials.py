"""The measurements. Each trial starts its own cluster, and yields each result as soon as it has it."""

import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.versus_yarn.load import Load
from benchmarks.versus_yarn.sides import Running, Side

Figures = Iterator[tuple[str, float]]

ROUND = 1_000
KILLED_AT_ONCE = 500
LISTED = 20
WARM_UP_SECONDS = 12


class TooSlowError(Exception):
    """A trial has used up its time. An alarm raises this wherever the trial has got to."""


def one_node(side: Side, scale: float) -> Figures:
    """A real node, and real processes."""
    began = time.monotonic()
    with side.start(True) as cluster, tempfile.TemporaryDirectory() as folder:
        _run_one_job(cluster, Path(folder, "first"))
        yield "cold_start", time.monotonic() - began
        time.sleep(2)
        yield "idle_memory", _megabytes(cluster.pids())
        with cluster.load() as load:
            waits = [_wait_for_start(cluster, load, Path(folder, str(n))) for n in range(10 + round(15 * scale))]
        yield "launch", 1000 * statistics.median(waits[10:])


def submissions(side: Side, scale: float) -> Figures:
    """There is no node, so applications wait."""
    count = round(10 * ROUND * scale)
    for key in ("submissions", "batches") if side.takes_batches else ("submissions",):
        with side.start(False) as cluster, cluster.load() as load:
            submit = load.submit if key == "submissions" else load.submit_in_batches
            submit(warm_up := round(side.warm_up * min(scale, 1)))
            _await_submitted(cluster, warm_up)
            cpu = _settled_cpu_seconds(cluster)
            began = time.monotonic()
            submit(count)
            _await_submitted(cluster, warm_up + count)
            yield key, count / (time.monotonic() - began)
            yield f"{key}_cpu", 1e6 * (_settled_cpu_seconds(cluster) - cpu) / count


def restart(side: Side, scale: float) -> Figures:
    """Applications are killed in small rounds, because YARN's time to kill one grows with the number that wait."""
    live, listed = round(ROUND * scale), round(LISTED * scale)
    with side.start(False) as cluster:
        with cluster.load() as load:
            load.submit(listed)
            yield "list", 1000 * statistics.median(_time_to_list(cluster, listed) for _ in range(3))
            load.kill(listed)
            for killed in range(listed + KILLED_AT_ONCE, listed + 10 * live + 1, KILLED_AT_ONCE):
                load.submit(KILLED_AT_ONCE)
                _await_submitted(cluster, killed)
                load.kill(KILLED_AT_ONCE)
            load.submit(live)
            _await(lambda: _metrics(cluster)["appsPending"] == live and _metrics(cluster)["appsKilled"] == killed)
        finished = cluster.rest.get("/apps", params={"states": "KILLED", "limit": 1}).json()["apps"]["app"][0]["id"]
        began = time.monotonic()
        cluster.crash_and_start()
        _await(lambda: _metrics(cluster)["appsPending"] == live)
        _await(lambda: cluster.rest.get(f"/apps/{finished}/state").json() == {"state": "KILLED"})
        yield "restart", time.monotonic() - began


def churn(side: Side, scale: float) -> Figures:
    with side.start(False) as cluster, cluster.load() as load:
        _add_nodes(cluster, load, round(1_000 * scale))
        load.churn()
        _await(load.counted)
        time.sleep(WARM_UP_SECONDS * min(scale, 1))
        rate, cost = max(_churn_once(cluster, load, 8 * min(scale, 1)) for _ in range(3))
        yield "containers", rate
        yield "containers_cpu", 1e6 * cost


def _churn_once(cluster: Running, load: Load, seconds: float) -> tuple[float, float]:
    """Containers a second, and CPU seconds for each."""
    before, began, cpu = load.counted(), time.monotonic(), _cpu_seconds(cluster)
    time.sleep(seconds)
    _await(lambda: load.counted() > before)
    released = load.counted() - before
    return released / (time.monotonic() - began), (_cpu_seconds(cluster) - cpu) / released


def large_cluster(side: Side, scale: float) -> Figures:
    containers = 100 * round(1_000 * scale)
    with side.start(False) as cluster, cluster.load() as load:
        _add_nodes(cluster, load, containers // 10)
        load.hold(containers)
        granted = 0
        try:
            while (granted := load.counted()) < containers:
                time.sleep(0.2)
        except TooSlowError as error:
            raise TooSlowError(f"{error}, with {granted:,} of the containers held") from None
        app = cluster.rest.get("/apps").json()["apps"]["app"][0]["id"]
        paths, waits = ["/metrics", "/scheduler", f"/apps/{app}", f"/apps/{app}/state"], []
        deadline = time.monotonic() + 10 * min(scale, 1)
        while time.monotonic() < deadline or len(waits) < 8:
            began = time.monotonic()
            cluster.rest.get(paths[len(waits) % len(paths)]).raise_for_status()
            waits.append(time.monotonic() - began)
            time.sleep(0.01)
        yield "large_memory", _megabytes(cluster.pids())
        # The first quarter warms the JVM.
        yield "query_p99", 1000 * statistics.quantiles(waits[len(waits) // 4 :], n=100, method="inclusive")[98]


def _run_one_job(cluster: Running, mark: Path) -> None:
    """Over REST, so that no client's JVM has to start."""
    app = cluster.rest.post("/apps/new-application").json()["application-id"]
    job = {"am-container-spec": {"commands": {"command": f"touch {mark}"}}, "max-app-attempts": 1}
    cluster.rest.post("/apps", json=job | {"application-id": app, "resource": {"memory": 1024, "vCores": 1}})
    # YARN calls a job that never registers FAILED, so the mark is what shows that it ran.
    _await(lambda: cluster.rest.get(f"/apps/{app}/state").json()["state"] in ("FINISHED", "FAILED"))
    assert mark.exists(), cluster.rest.get(f"/apps/{app}").text


def _wait_for_start(cluster: Running, load: Load, mark: Path) -> float:
    """Seconds from submission to the job's own clock reading. A random pause avoids syncing with heartbeats."""
    time.sleep(random.uniform(0.02, 0.2))
    submitted = load.launch(f"date +%s%N > {mark}")
    _await(lambda: mark.exists() and mark.read_text().endswith("\n"))
    _await(lambda: not _metrics(cluster)["allocatedMB"])
    return (int(mark.read_text()) - submitted) / 1e9


def _time_to_list(cluster: Running, count: int) -> float:
    _await_submitted(cluster, count)
    began = time.monotonic()
    done = subprocess.run(cluster.list_command, env=cluster.env, capture_output=True, text=True, check=True)
    assert done.stdout.count("application_") == count, done.stdout
    return time.monotonic() - began


def _add_nodes(cluster: Running, load: Load, count: int) -> None:
    load.add_nodes(count)
    _await(lambda: _metrics(cluster)["totalVirtualCores"] == 16 * count)


def _metrics(cluster: Running) -> dict[str, Any]:
    return dict(cluster.rest.get("/metrics").json()["clusterMetrics"])


def _await(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.02)


def _await_submitted(cluster: Running, count: int) -> None:
    """YARN replies first and stores afterwards. It counts an application once it has been stored."""
    _await(lambda: _metrics(cluster)["appsSubmitted"] == count)


def _cpu_seconds(cluster: Running) -> float:
    """Of the server and the processes that it has started, such as Clew's indexer."""
    server, total = psutil.Process(cluster.pids()[0]), 0.0
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _settled_cpu_seconds(cluster: Running) -> float:
    """The same, once work that was left for later has been done too. Waits a minute at most."""
    seconds = _cpu_seconds(cluster)
    for _ in range(40):
        time.sleep(1.5)
        earlier, seconds = seconds, _cpu_seconds(cluster)
        if seconds - earlier < 0.2:
            break
    return seconds


def _megabytes(pids: list[int]) -> float:
    """The memory of these processes and their descendants, counting shared pages once."""
    total = 0
    for top in map(psutil.Process, pids):
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total / 1e6
