"""The set-up of docs/operating/setup.md, followed command by command, with a folder for each machine."""

import re
import shutil

import pytest

from tests.deployment.shell import OWN_ACCOUNT, ROOT, Shell, kill, replaced
from tests.processes import eventually, free_port
from tests.shared_data import unavailable

PAGE = (ROOT / "docs/operating/setup.md").read_text()
SCP = 'scp() { cp "${@:1:$#-1}" "../$(echo "${!#}" | cut -d. -f1)"; }\n'


@pytest.mark.kafka
def test_the_documented_commands_make_a_cluster_that_can_lose_a_server_and_be_backed_up(kafka_url, tmp_path):
    if not shutil.which("openssl"):
        unavailable("openssl is not installed.")
    ports, daemons = {"a": free_port(), "b": free_port()}, {}

    def here(machine, script):
        replacements = {
            "kafka://a.example:9092,b.example:9092,c.example:9092/prod": kafka_url,
            "DNS:a.example,DNS:b.example": "IP:127.0.0.1",
            **{f"{name}.example:8088": f"127.0.0.1:{port}" for name, port in ports.items()},
            "--host 0.0.0.0 --port 8088": f"--host 127.0.0.1 --port {ports.get(machine)}",
            "--advertise c.example": f"--advertise 127.0.0.1 {OWN_ACCOUNT}",
        }
        return ["bash", "-ec", SCP + replaced(script, replacements)]

    def is_up(machine):
        assert daemons[machine].poll() is None, shell.errors(machine)
        return (tmp_path / machine / "home/url").exists() or "Registered" in shell.errors(machine)

    for machine in "abc":
        (tmp_path / machine).mkdir()
    with Shell(tmp_path) as shell:
        for machine, script in re.findall(r"```sh\n# On (\w)\n(.*?)```", PAGE, re.DOTALL):
            if "clew serve" in script or "clew agent" in script:
                daemons[machine] = shell.start(machine, here(machine, script))
                eventually(lambda machine=machine: is_up(machine))
            else:
                output = shell.run(machine, here(machine, script))
        assert (list(daemons), output) == (["a", "b", "c"], "hello\n")

        kill(daemons["a"])
        assert shell.run(machine, here(machine, script)) == "hello\n"

        shell.run("b", ["clew", "export", "--log", kafka_url, "backup.avro"])
        shell.run("b", ["clew", "import", "backup.avro", "--log", f"{kafka_url}-restored"])
        restored = shell.run("b", ["clew", "app", "list", "--all", "--log", f"{kafka_url}-restored"])
        assert restored.count("alice") == 2
