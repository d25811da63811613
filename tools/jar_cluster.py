"""Apache Kafka run from its own jars on 127.0.0.1, with brokers that a test can stop, kill and start again."""

import base64
import fcntl
import hashlib
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(__file__).parents[1] / ".cache"
TIMEOUT_SECONDS = 120
# A short-lived broker on a small machine gains more from a quick start than from the optimising compiler.
JAVA = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class BrokerError(Exception):
    """A broker could not be started."""


class NoBrokerError(BrokerError):
    """This machine lacks the programs that run a broker."""


def can_run_jars() -> bool:
    if not shutil.which("java") or not (shutil.which("mvn") or _jar_folder().exists()):
        return False
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    return version is not None and int(version[1]) >= 17


def _jar_folder() -> Path:
    return CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"


def _fetch_jars() -> Path:
    folder = _jar_folder()
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Fetching Kafka's jars into {folder} with Maven.", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                pom = shutil.copy(POM, scratch)
                _run(["mvn", "-B", "-q", "-f", pom, "dependency:copy-dependencies"], "Maven could not fetch Kafka")
                Path(scratch, "target", "dependency").rename(folder)
    return folder


def _run(command: Sequence[str], failure: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise BrokerError(f"{failure}:\n{done.stdout.decode(errors='replace')[-3000:]}")


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_ports() -> Iterator[int]:
    """Free ports below the ephemeral range, so that no outgoing connection takes one while its broker is down."""
    return filter(is_free, random.SystemRandom().sample(range(20_000, 32_000), 200))


class JarBroker:
    """One broker, which is also a controller. It keeps its data and its ports across restarts."""

    def __init__(self, node_id: int, port: int, home: Path, java: Sequence[str]) -> None:
        self.node_id = node_id
        self.address = f"127.0.0.1:{port}"
        self.data = home / "data"
        self._properties = home / "server.properties"
        self._output = home / "broker.log"
        self._java = [*java, f"-Djava.io.tmpdir={home}"]
        self._process: subprocess.Popen[bytes] | None = None
        home.mkdir()

    def format(self, cluster_id: str, settings: Mapping[str, object]) -> None:
        lines = {"node.id": self.node_id, "log.dirs": self.data, **settings}
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in lines.items()))
        arguments = ["format", f"--cluster-id={cluster_id}", f"--config={self._properties}"]
        _run([*self._java, "kafka.tools.StorageTool", *arguments], "Kafka could not format its storage")

    def launch(self) -> None:
        with self._output.open("wb") as output:
            command = [*self._java, "kafka.Kafka", str(self._properties)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while "Kafka Server started" not in (output := self._output.read_text(errors="replace")):
            if self._process is None or self._process.poll() is not None or time.monotonic() > deadline:
                raise BrokerError(f"Kafka did not start on {self.address}:\n{output[-3000:]}")
            time.sleep(0.05)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The broker keeps its connections open and answers nothing, as behind a broken network."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def _end(self, number: int) -> None:
        self._signal(number)
        if self._process:
            self._process.wait(TIMEOUT_SECONDS)


class JarCluster:
    def __init__(self, brokers: Sequence[JarBroker]) -> None:
        self.brokers = brokers
        self.address = ",".join(broker.address for broker in brokers)


@contextmanager
def jar_cluster(
    size: int = 1, *, port: int | None = None, protocol: str = "PLAINTEXT", settings: Mapping[str, object] | None = None
) -> Iterator[JarCluster]:
    """Run `size` brokers, the first on `port`. Clients speak `protocol` to the listener named CLIENT."""
    if not can_run_jars():
        raise NoBrokerError("Kafka cannot be run from its jars here. Install Maven and Java 17 or newer.")
    java = [*JAVA, "-cp", f"{_fetch_jars()}/*"]
    spare = (number for number in free_ports() if number != port)
    ports = {
        node: (port if port and node == 1 else next(spare), next(spare), next(spare)) for node in range(1, size + 1)
    }
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    shared = {
        "process.roles": "broker,controller",
        "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{own[2]}" for node, own in ports.items()),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "PEER",
        "listener.security.protocol.map": f"CLIENT:{protocol},PEER:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "offsets.topic.replication.factor": min(size, 3),
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": min(size, 3),
        "transaction.state.log.min.isr": 2 if size >= 3 else 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "log.cleaner.dedupe.buffer.size": 8 * 2**20,
        "log.cleaner.backoff.ms": 500,
        **(settings or {}),
    }
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="clew-kafka-")))
        brokers = []
        for node, (client, peer, controller) in ports.items():
            broker = JarBroker(node, client, home / str(node), java)
            listeners = f"CLIENT://127.0.0.1:{client},PEER://127.0.0.1:{peer},CONTROLLER://127.0.0.1:{controller}"
            broker.format(cluster_id, {"listeners": listeners, "advertised.listeners": listeners, **shared})
            cleanup.callback(broker.kill)
            brokers.append(broker)
        # No broker is ready before most of the controllers run.
        for broker in brokers:
            broker.launch()
        for broker in brokers:
            broker.wait_until_ready()
        yield JarCluster(brokers)
