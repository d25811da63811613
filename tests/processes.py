"""Real `clew` processes for tests. Each has a folder of its own, and all that were started are ended afterwards."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil

from clew import ClewError, Client

CLEW = [sys.executable, "-m", "clew"]


def eventually(condition, timeout=60):
    """Wait until the condition returns a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return value


def running(client, application_id, count=1):
    """Wait until the application has `count` running containers, and return them."""

    def enough():
        found = [each for each in client.get_containers(application_id) if each.state == "RUNNING"]
        return found if len(found) >= count else None

    return eventually(enough)


def output(client, container, stream="stdout"):
    return b"".join(client.read_output(container.container_id, stream)).decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def clean_env(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("CLEW_")} | variables


class Daemon:
    """A `clew` command that can be stopped, killed and restarted. `program` chooses the release."""

    def __init__(self, folder, arguments, env, program=CLEW):
        self.program = program
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.home = folder, folder / "home"
        self.arguments, self.env = [str(each) for each in arguments], clean_env(CLEW_HOME=str(self.home), **env)
        self.process = None

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def start(self):
        with (self.folder / "output").open("a") as output:
            self.process = subprocess.Popen(
                [*self.program, *self.arguments], env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        return self

    def require_alive(self):
        assert self.process.poll() is None, self.output

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


class ServerProcess(Daemon):
    def __init__(self, folder, arguments, env, program=CLEW):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(folder, [*arguments, "--port", port], env, program)

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def start(self):
        super().start()
        eventually(self.is_ready)
        return self

    def is_ready(self):
        self.require_alive()
        with suppress(OSError), urllib.request.urlopen(f"{self.url}/readyz", timeout=5):
            return True
        return False


class Processes:
    """`with Processes(tmp_path, log_url) as cluster:`, then `add_server`, `add_agent`, `client` and `clew`."""

    def __init__(self, folder, log_url=None):
        self.folder = folder
        self.log_url = log_url or f"sqlite:///{folder / 'events.db'}"
        self.servers, self.agents, self._clients = [], {}, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for client in self._clients:
            client.close()
        for daemon in [*self.agents.values(), *self.servers]:
            if daemon.process:
                daemon.kill()
        end_containers(self.folder)

    @property
    def urls(self):
        return ",".join(server.url for server in self.servers)

    def add_server(self, *options, env=None, program=CLEW):
        arguments = ["serve", "--log", self.log_url, "--key-file", self.folder / "key", *options]
        folder = self.folder / f"server{len(self.servers) + 1}"
        self.servers.append(ServerProcess(folder, arguments, env or {}, program))
        return self.servers[-1].start()

    def add_agent(self, name=None, *options, memory="4G", vcores=4, program=CLEW, env=None):
        name, admin = name or f"node{len(self.agents) + 1}", self.client()
        # As root, an agent would look for an account of each submitter's name.
        account = ["--run-as", "root"] if os.geteuid() == 0 else []
        sizes = ["--memory", memory, "--vcores", vcores, "--gpus", 0]
        arguments = ["agent", "--name", name, "--advertise", "127.0.0.1", *sizes, *account, *options]
        env = {"CLEW_SERVER": self.urls, "CLEW_TOKEN": admin.create_token(agent=name).token, **(env or {})}
        agent = self.agents[name] = Daemon(self.folder / name, arguments, env, program)
        agent.start()

        def in_service():
            agent.require_alive()
            with suppress(ClewError):
                return admin.get_node_report(name).state == "RUNNING"

        eventually(in_service)
        return agent

    def client(self, token=None, **settings):
        """A client, an administrator's unless a token is given. Its long `patience` allows for slow machines."""
        self._clients.append(Client(self.urls, token=token or self.servers[0].token, **{"patience": 60} | settings))
        return self._clients[-1]

    def clear(self):
        """End all live work."""
        client = self.client()
        for app in client.get_applications(states=["ACCEPTED", "RUNNING"]):
            client.kill_application(app.application_id)
        for reservation in client.list_reservations():
            if not reservation.finish_time:
                client.delete_reservation(reservation.reservation_id)
        eventually(lambda: client.get_cluster_metrics().containers == 0)

    def env(self, token=None):
        home = str(self.folder / "user-home")
        return clean_env(CLEW_HOME=home, CLEW_SERVER=self.urls, CLEW_TOKEN=token or self.servers[0].token)

    def clew(self, *arguments, token=None, check=True, **settings):
        """Run a command as a user on another machine would."""
        return run_clew(*arguments, env=self.env(token), check=check, **settings)

    def json(self, *arguments, token=None):
        return json.loads(self.clew(*arguments, "--json", token=token).stdout)


def run_clew(*arguments, env, check=True, program=CLEW, **settings):
    done = subprocess.run(
        [*program, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=150, **settings
    )
    assert "Traceback (most recent call last)" not in done.stderr or not check, done.stderr
    assert done.returncode == 0 or not check, done.stderr
    return done


def end_containers(folder):
    """Kill this test's containers, which outlive their agents. They are found by their work directory."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("CLEW_WORK_DIR", "").startswith(f"{folder}{os.sep}"):
                process.send_signal(signal.SIGKILL)
