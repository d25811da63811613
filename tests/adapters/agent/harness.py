"""A real agent with real processes, under a fake leader that the test controls."""

import os
import pwd
import shlex
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
from msgspec.structs import replace

from clew.adapters.agent.agent import Agent
from clew.adapters.agent.container_handle import send_to_supervisor
from clew.adapters.agent.settings import AgentSettings
from clew.adapters.agent.supervision.messages import ContainerPaths, WatchOutput
from clew.core.errors import NodeNotFoundError, NotFoundError, UnavailableError
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder, Orders, ReadOrder, ShippedFile, Stream
from clew.core.resources import Resource

ME = pwd.getpwuid(os.geteuid()).pw_name
SLOWDOWN = int(os.environ.get("CLEW_TEST_SLOWDOWN", "1"))
"""How many times slower an emulated machine is."""
TIMEOUT = 60 * SLOWDOWN
LONG = 10 * TIMEOUT * 1000
"""Milliseconds that no test waits out."""


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "Timed out."
        time.sleep(0.01)
    return result


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def python(source):
    return (sys.executable, "-S", "-c", source)


DAEMON = shlex.join(
    python("import os, time\nif not os.fork(): os.setsid(); os.write(1, b'%d\\n' % os.getpid()); time.sleep(600)")
)
"""Shell that starts a process with no parent and a session of its own, which prints its id."""


class MemoryLink:
    def __init__(self):
        self.changed = threading.Condition()
        self.cluster_id, self.epoch, self.position = "cluster-a", 1, 1
        self.containers = {}
        self.blobs, self.downloads = {}, []
        self.registrations, self.reports = [], []
        self.statuses, self.reads, self.answers = {}, [], {}
        self.known, self.down, self.refusal = False, False, None
        self.refused_calls = 0
        self.polls = 0

    def container_env(self):
        return {"CLEW_SERVER": "the-server"}

    def register(self, node):
        with self.changed:
            self._check_call(registering=True)
            self.known = True
            self.registrations.append(node)

    def orders(self, after, awaited=()):
        with self.changed:
            self._check_call()
            self.polls += 1
            poll = self.polls
            self.changed.notify_all()
            self.changed.wait_for(
                lambda: self.position > after or self.reads or self.polls != poll or self._should_fail(), TIMEOUT * 2
            )
            self._check_call()
            if self.polls != poll:
                raise UnavailableError("A newer poll has taken this one's place.")
            reads, self.reads = tuple(self.reads), []
            containers = tuple(self.containers.values()) if self.position > after else None
            return Orders(
                cluster_id=self.cluster_id, epoch=self.epoch, position=self.position, containers=containers, reads=reads
            )

    def report(self, status):
        with self.changed:
            self._check_call()
            self.reports.append(status)
            self.statuses.update({container.container_id: container for container in status.containers})
            self.changed.notify_all()

    def answer(self, read_id, result):
        with self.changed:
            self.answers[read_id] = result
            self.changed.notify_all()

    def blob(self, digest):
        self.downloads.append(digest)
        if digest not in self.blobs:
            raise NotFoundError("No blob has this digest.")
        if self.blobs[digest] is None:
            raise UnavailableError("The blob store is away.")
        return [self.blobs[digest]] if isinstance(self.blobs[digest], bytes) else self.blobs[digest]

    def set(self, **changes):
        with self.changed:
            vars(self).update(changes)
            self.changed.notify_all()

    def order(self, *orders):
        with self.changed:
            self.set(containers=self.containers | {o.container_id: o for o in orders}, position=self.position + 1)

    def amend(self, container_id, **changes):
        self.order(replace(self.containers[container_id], **changes))

    def withdraw(self, container_id):
        with self.changed:
            del self.containers[container_id]
            self.order()

    def hang_up(self):
        """End the poll of an agent that has stopped, as a closed connection would."""
        with self.changed:
            self.set(polls=self.polls + 1)

    def wait(self, condition):
        with self.changed:
            result = self.changed.wait_for(condition, TIMEOUT)
        assert result, f"Timed out, with {self.statuses}."
        return result

    def _should_fail(self):
        return self.down or self.refusal or not self.known

    def _check_call(self, registering=False):
        if self.refusal:
            raise self.refusal
        if self.down:
            self.refused_calls += 1
            raise UnavailableError("The server is down.")
        if not self.known and not registering:
            raise NodeNotFoundError("Register again.")


class AgentHarness:
    def __init__(self, work_dir, **settings):
        self.work_dir = Path(work_dir)
        self.link = MemoryLink()
        self.settings = AgentSettings(work_dir=self.work_dir, name="n1", advertise="127.0.0.1", gpus=0)
        self.settings = replace(self.settings, **settings)
        self.agent = self.thread = None
        self._numbers = count(1)

    def start(self, stop_containers_on_exit=False, **settings):
        self.settings = replace(self.settings, **settings)
        self._earlier_threads = set(threading.enumerate())
        self.agent = Agent(self.settings, self.link)
        self.thread = threading.Thread(target=self.agent.run, args=(stop_containers_on_exit,), daemon=True)
        self.thread.start()
        return self

    def stop(self):
        if self.agent:
            self.agent.stop()
            self.thread.join(TIMEOUT)
            assert not self.thread.is_alive()
            # A poll that outlived its agent would take reads meant for the next.
            while self._pollers():
                self.link.hang_up()
                time.sleep(0.001)
            self.agent = None

    def _pollers(self):
        return [new for new in set(threading.enumerate()) - self._earlier_threads if new.name == "clew-agent-orders"]

    @contextmanager
    def stopped(self):
        """No agent runs during the block, and a new one starts after it."""
        self.stop()
        yield
        self.start()

    def wait_for_supervisor(self, container_id):
        """Until it has exited, which needs no agent."""
        until(
            lambda: not send_to_supervisor(ContainerPaths(str(self.directory(container_id))), WatchOutput("stdout", 0))
        )

    def close(self):
        """Leave nothing running."""
        self.stop()
        if any(self.work_dir.glob("containers/*/bell")):
            agent = Agent(self.settings, MemoryLink())
            agent.stop()
            agent.run(stop_containers_on_exit=True)

    def launch(self, command, memory_mb=1024, gpus=0, user=ME, container_id=None, **launch):
        container_id = container_id or f"container_{next(self._numbers)}"
        command = ("sh", "-c", command) if isinstance(command, str) else command
        launch = LaunchOrder(user=user, command=command, **launch)
        resource = Resource(memory_mb, gpus=gpus)
        self.link.order(ContainerOrder(container_id=container_id, resource=resource, launch=launch))
        return container_id

    def ship(self, name, content, **options):
        digest = f"digest/{next(self._numbers)}"
        self.link.blobs[digest] = content
        return ShippedFile(name, digest, **options)

    def status(self, container_id, condition=lambda status: True):
        return self.link.wait(lambda: (status := self.link.statuses.get(container_id)) and condition(status) and status)

    def ended(self, container_id):
        return self.status(container_id, lambda status: status.exit_status is not None)

    def ask(self, container_id, stream=Stream.STDOUT, **options):
        read = ReadOrder(read_id=f"read_{next(self._numbers)}", container_id=container_id, stream=stream, **options)
        with self.link.changed:
            self.link.set(reads=[*self.link.reads, read])
        return read.read_id

    def answer(self, read_id):
        return self.link.wait(lambda: self.link.answers.get(read_id))

    def read(self, container_id, stream=Stream.STDOUT, **options):
        return self.answer(self.ask(container_id, stream, **options))

    def output(self, container_id, stream=Stream.STDOUT):
        self.ended(container_id)
        return self.read(container_id, stream).chunk.data.decode()

    def lines(self, container_id, number):
        """The first lines of a running container's stdout."""
        text = b""
        while text.count(b"\n") < number:
            chunk = self.read(container_id, offset=len(text), wait_ms=LONG).chunk
            text += chunk.data
            assert chunk.data, f"Ended with {text} and {self.ended(container_id)}."
        return text.decode().splitlines()[:number]

    def processes(self, container_id, number):
        """The processes whose ids a container prints, one a line."""
        return [psutil.Process(int(line)) for line in self.lines(container_id, number)]

    def directory(self, container_id):
        return self.work_dir / "containers" / f"{container_id}+{self.link.cluster_id}"

    def signal(self, container_id, name="go"):
        """Make the file that a container is waiting for."""
        (self.directory(container_id) / "work" / name).touch()


def wait_for(name="go"):
    """Shell that waits for `AgentHarness.signal`."""
    return f"until [ -e {name} ]; do sleep 0.02; done"
