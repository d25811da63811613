"""A real Hadoop ResourceManager and NodeManager, run from their Maven jars on 127.0.0.1 with recovery on.

`python -m tools.real_yarn` runs the pair in the foreground, and prints the ResourceManager's URL.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import psutil

from tools.hadoop import HADOOP_VERSION, class_path
from tools.jar_cluster import free_ports

_SERVER_PARTS = ("resourcemanager", "nodemanager", "timelineservice")
SERVERS = tuple(
    f"org.apache.hadoop:hadoop-{name}:{HADOOP_VERSION}"
    for name in ("common", "yarn-client", *(f"yarn-server-{part}" for part in _SERVER_PARTS))
)
TIMEOUT_SECONDS = 180
Settings = Mapping[str, object]

_LOOPBACK = "127.0.0.1"
_PACKAGE = "org.apache.hadoop.yarn.server"
_ADDRESSES = (
    *(f"resourcemanager.{name}" for name in ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")),
    *(f"nodemanager.{name}" for name in ("", "localizer.", "collector-service.", "webapp.")),
)
# Hadoop's own scripts open these on Java 17.
_OPENS = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("java.lang", "java.io", "java.util")]
LOGGING = """log4j.rootLogger=${level},out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d{ISO8601} %p %c: %m%n
"""
# The file that Hadoop's distribution ships is in none of its jars. These are the values of it that have no default.
_ONE_QUEUE = {"root.queues": "default", "root.default.capacity": 100}


class YarnError(Exception):
    """A daemon did not start."""


class Daemon:
    """One JVM, which keeps its ports and its files across restarts."""

    def __init__(self, command: Sequence[str], output: Path) -> None:
        self._command, self._output = command, output
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def launch(self) -> None:
        env = os.environ | {"JAVA_HOME": str(Path(shutil.which("java") or "").resolve().parents[1])}
        with self._output.open("ab") as out:
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=env)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self._process and self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, ValueError):
                if condition():
                    return
            time.sleep(0.05)
        raise YarnError(f"{self._command[-1]} did not start:\n{self._output.read_text(errors='replace')[-4000:]}")

    def kill(self) -> None:
        """Kill the daemon, and the containers that it started."""
        if self._process and self._process.poll() is None:
            top = psutil.Process(self.pid)
            for process in [top, *top.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()


class RealYarn:
    """`settings` go in yarn-site.xml, and `queues` in capacity-scheduler.xml under its usual prefix."""

    def __init__(
        self, home: Path, settings: Settings, queues: Settings, java_options: Sequence[str], log_level: str
    ) -> None:
        ports = free_ports()
        addresses = {f"yarn.{name}address": f"{_LOOPBACK}:{next(ports)}" for name in _ADDRESSES}
        self._addresses = addresses
        self.url = f"http://{addresses['yarn.resourcemanager.webapp.address']}"
        self.class_path = f"{home}{os.pathsep}{class_path(SERVERS)}"
        site = addresses | {
            "yarn.resourcemanager.hostname": _LOOPBACK,
            "yarn.nodemanager.hostname": _LOOPBACK,
            "yarn.resourcemanager.recovery.enabled": "true",
            "yarn.resourcemanager.fs.state-store.uri": (home / "state").as_uri(),
            "yarn.resourcemanager.leveldb-state-store.path": home / "state",
            "yarn.nodemanager.recovery.enabled": "true",
            "yarn.nodemanager.log-dirs": home / "containers",
            # A NodeManager that starts beside its ResourceManager would otherwise wait 30 s to try again.
            "yarn.resourcemanager.connect.retry-interval.ms": 100,
            # Neither a nearly full disk nor a JVM's address space says anything about what is compared.
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
            "yarn.nodemanager.vmem-check-enabled": "false",
        }
        write_site_file(
            home / "core-site.xml", {"hadoop.tmp.dir": home / "tmp", "ipc.client.connect.retry.interval": 100}
        )
        write_site_file(home / "yarn-site.xml", {**site, **settings})
        capacity_file(home, queues)
        (home / "log4j.properties").write_text(LOGGING)
        java = ["java", *_OPENS, f"-Djava.io.tmpdir={home}", *java_options]
        self.client = [*java, "-Dlevel=ERROR"]
        """The start of the command line for a Java program that calls these daemons. Add `class_path` to it."""
        daemon = [*java, f"-Dlevel={log_level}", "-cp", self.class_path]
        self.resource_manager, self.node_manager = (
            Daemon([*daemon, f"{_PACKAGE}.{name.lower()}.{name}"], home / f"{name}.log")
            for name in ("ResourceManager", "NodeManager")
        )

    def port(self, service: str) -> int:
        """Such as that of `resourcemanager.scheduler`."""
        return int(self._addresses[f"yarn.{service}.address"].rpartition(":")[2])

    def get(self, path: str) -> Any:
        with urllib.request.urlopen(f"{self.url}/ws/v1/cluster{path}", timeout=TIMEOUT_SECONDS) as reply:
            return json.load(reply)

    def start(self, node: bool = True) -> None:
        self.resource_manager.launch()
        if node:
            self.node_manager.launch()
        self.resource_manager.wait_until(lambda: self.get("/info")["clusterInfo"]["state"] == "STARTED")
        if node:
            self.node_manager.wait_until(lambda: self.get("/metrics")["clusterMetrics"]["totalMB"])


@contextmanager
def real_yarn(
    settings: Settings, queues: Settings, java_options: Sequence[str] = (), log_level: str = "INFO"
) -> Iterator[RealYarn]:
    """Yield the daemons, configured but not started. Leaving the block kills both, and removes their files."""
    with tempfile.TemporaryDirectory(prefix="clew-yarn-", ignore_cleanup_errors=True) as home:
        yarn = RealYarn(Path(home), settings, queues, java_options, log_level)
        try:
            yield yarn
        finally:
            yarn.node_manager.kill()
            yarn.resource_manager.kill()


def capacity_file(folder: Path, queues: Settings) -> Path:
    path = folder / "capacity-scheduler.xml"
    write_site_file(
        path, {f"yarn.scheduler.capacity.{name}": value for name, value in {**_ONE_QUEUE, **queues}.items()}
    )
    return path


def write_site_file(path: Path, settings: Settings) -> None:
    lines = (f"<property><name>{key}</name><value>{escape(str(settings[key]))}</value></property>" for key in settings)
    path.write_text("\n".join(["<configuration>", *lines, "</configuration>"]))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), real_yarn({}, {}) as running:
        running.start()
        print(running.url, flush=True)
        signal.pause()
