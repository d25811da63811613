"""Fixtures for every test: a real Kafka broker, a real schema registry, and a fresh log and store of each kind."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.shared_data import unavailable
from tests.stores import BreakableStore
from tools import seaweedfs
from tools.broker import NO_BROKER_EXIT

pytest.register_assert_rewrite("tests.core.checks", "tests.core.world")

# The folder in which the workers of one run agree on their services, and the process that those must not outlive.
RUN = pytest.StashKey[tuple[str, int]]()


def pytest_configure(config):
    # kafka-python raises these by the hundred when it is imported.
    config.addinivalue_line("filterwarnings", "ignore:(read|open)_text is deprecated:DeprecationWarning")
    if hasattr(config, "workerinput"):
        config.stash[RUN] = config.workerinput["clew_run"]
    else:
        config.stash[RUN] = tempfile.mkdtemp(prefix="clew-tests-"), os.getpid()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["clew_run"] = node.config.stash[RUN]


def pytest_unconfigure(config):
    folder, owner = config.stash[RUN]
    if owner != os.getpid():
        return
    for pid_file in Path(folder).glob("*.pid"):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid_file.read_text()))
            if f"--owner={owner}" in process.cmdline():
                process.terminate()
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.02)
    shutil.rmtree(folder)


def start_service(tool, folder, owner):
    """The service runs under a process of its own, because the worker that starts it may finish first."""
    with (folder / f"{tool}.errors").open("w") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", f"tools.{tool}", "--port=0", f"--owner={owner}"],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
    (folder / f"{tool}.pid").write_text(str(process.pid))
    with process.stdout:
        address = process.stdout.readline().strip()
    if not address:
        give_up = unavailable if process.wait() == NO_BROKER_EXIT else pytest.fail
        give_up((folder / f"{tool}.errors").read_text())
    return address


def shared_service(tool, config):
    """The address that `python -m tools.TOOL` prints. The first worker to ask starts it for the whole run."""
    folder, owner = config.stash[RUN]
    with Path(folder, f"{tool}.address").open("a+") as shared:
        fcntl.flock(shared, fcntl.LOCK_EX)
        shared.seek(0)
        if not (address := shared.read()):
            address = start_service(tool, Path(folder), owner)
            shared.write(address)
    return address


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """The bootstrap address of the one broker that all tests of this run share."""
    return os.environ.get("CLEW_TEST_KAFKA") or shared_service("broker", pytestconfig)


@pytest.fixture(scope="session")
def registry_url(pytestconfig):
    """The URL of the one schema registry that all tests of this run share."""
    return os.environ.get("CLEW_TEST_REGISTRY") or shared_service("registry", pytestconfig)


@pytest.fixture
def kafka_url(kafka):
    """The URL of a Kafka log that does not exist yet."""
    return f"kafka://{kafka}/test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def log_url(request, tmp_path):
    """The URL of a log that does not exist yet, once for each kind."""
    if request.param == "kafka":
        return request.getfixturevalue("kafka_url")
    return f"sqlite:///{tmp_path / 'events.db'}"


def use_s3(endpoint, monkeypatch):
    """Point boto3 at the endpoint, in this process and in those that it starts, and return a new store's URL."""
    for name, value in seaweedfs.environment(endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{seaweedfs.BUCKET}/test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def s3_url(pytestconfig, monkeypatch):
    """The URL of an empty store, on the one S3 server that all tests of this run share."""
    return use_s3(shared_service("seaweedfs", pytestconfig), monkeypatch)


@pytest.fixture
def folder_url(tmp_path):
    """The URL of an empty store in a folder."""
    (tmp_path / "store").mkdir(mode=0o700)
    return f"file://{tmp_path / 'store'}"


@pytest.fixture(params=["folder", "s3"])
def store_url(request):
    """The URL of an empty store, once for each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["folder", "s3"])
def breakable_store(request, tmp_path, monkeypatch):
    """An empty store of each kind, with `stop` and `start`. A folder that is stopped is gone, as if unmounted."""
    if request.param == "folder":
        url, here, away = request.getfixturevalue("folder_url"), tmp_path / "store", tmp_path / "unmounted"
        yield BreakableStore(url, lambda: here.rename(away), lambda: away.rename(here))
        return
    if not seaweedfs.program():
        unavailable(seaweedfs.MISSING)
    with seaweedfs.seaweedfs() as server:
        yield BreakableStore(use_s3(server.endpoint, monkeypatch), server.stop, server.start)
