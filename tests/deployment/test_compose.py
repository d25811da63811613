"""docker-compose.yml, as Compose reads it. With no Docker engine, its commands run as plain processes."""

import json
import shlex
import shutil
import subprocess
from graphlib import TopologicalSorter

import pytest

from tests.deployment.shell import OWN_ACCOUNT, ROOT, Shell, kill, replaced
from tests.processes import eventually, free_port
from tests.shared_data import unavailable


@pytest.fixture(scope="module")
def services():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and subprocess.run([*compose, "version"], capture_output=True).returncode == 0:
            config = subprocess.check_output([*compose, "config", "--format", "json"], cwd=ROOT, text=True)
            return json.loads(config.replace("$$", "$"))["services"]
    return unavailable("Docker Compose is not installed. It needs no engine for this.")


def test_ports_are_on_loopback_and_whatever_lasts_has_a_health_check_and_a_volume(services):
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"] * 3
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["tokens"]
    assert all(service["volumes"] for service in services.values())


@pytest.mark.kafka
def test_its_commands_make_a_cluster_that_outlives_its_leader(services, kafka_url, tmp_path):
    ports = {"server-1": free_port(), "server-2": free_port()}
    running = {}

    def here(name, texts):
        """Each container's own view of the network and of its volumes becomes this machine's."""
        mounts = sorted(services[name]["volumes"], key=lambda mount: -len(mount["target"]))
        replacements = {
            "kafka://kafka:19092/clew": kafka_url,
            **{f"{server}:8088": f"127.0.0.1:{port}" for server, port in ports.items()},
            "0.0.0.0 ": "127.0.0.1 ",
            "--port 8088": f"--port {ports.get(name)}",
            "127.0.0.1:8088/": f"127.0.0.1:{ports.get(name)}/",
            "--advertise $NODE": "--advertise 127.0.0.1",
            "--run-as job": OWN_ACCOUNT,
            **{mount["target"]: tmp_path / f"volume-{mount['source']}" for mount in mounts},
        }
        replacements.setdefault("/var/lib/clew", tmp_path / name / "home")
        for mount in mounts:
            (tmp_path / f"volume-{mount['source']}").mkdir(exist_ok=True)
        return [replaced(text, replacements) for text in texts]

    def start(name, command):
        env = {"CLEW_HOME": "/var/lib/clew", **services[name].get("environment", {})}
        script = command[-1] if command[0] in ("sh", "CMD-SHELL") else shlex.join(command[command[0] == "CMD" :])
        return shell.start(
            name, ["sh", "-ec", *here(name, [script])], **dict(zip(env, here(name, env.values()), strict=True))
        )

    def is_healthy(name):
        assert running[name].poll() is None, shell.errors(name)
        return start(name, services[name]["healthcheck"]["test"]).wait() == 0

    with Shell(tmp_path) as shell:
        order = TopologicalSorter({name: service.get("depends_on", {}) for name, service in services.items()})
        order.prepare()
        while names := order.get_ready():
            running |= {name: start(name, services[name]["command"]) for name in names if name != "kafka"}
            for name in set(names) - {"kafka"}:
                if "healthcheck" in services[name]:
                    eventually(lambda name=name: is_healthy(name))
                else:
                    assert running[name].wait(60) == 0, shell.errors(name)
            order.done(*names)

        user = {
            "CLEW_SERVER": ",".join(f"http://127.0.0.1:{port}" for port in ports.values()),
            "CLEW_TOKEN": (tmp_path / "volume-server-1/token").read_text().strip(),
        }
        leader = json.loads(shell.run("user", ["clew", "status", "--json"], **user))["leader"]
        kill(next(running[name] for name, port in ports.items() if leader.endswith(f":{port}")))

        output = shell.run(
            "user", ["clew", "run", "--tasks", "2", "--vcores", "4", "--gang", "--", "printenv", "CLEW_NODE"], **user
        )

        assert "agent-1" in output and "agent-2" in output
