"""Follows docs/operating/systemd.md. It installs units and accounts, so it runs only in test_guest.py's guest."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from clew import ClewError, Client, Resource, Submission
from tests.processes import eventually, output

PAGE = Path("docs/operating/systemd.md").read_text()
HOME = Path("/var/lib/clew-server")
CGROUPS = Path("/sys/fs/cgroup")
VERSION_2 = (CGROUPS / "cgroup.controllers").exists()
SPINNER = "echo $$; exec taskset -c 0 sh -c 'while :; do :; done'"
SLEEPER = "echo $$; exec sleep 3600"
TIMEOUT = 900


def sh(script):
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def follow(title, more_options=""):
    script = re.search(rf"```sh\n# {title}\n(.*?)```", PAGE, re.DOTALL)[1]
    sh(script.replace("CLEW_OPTIONS=", f"CLEW_OPTIONS={more_options} "))


def wait(condition):
    def attempt():
        time.sleep(2)  # Polling is costly under emulation.
        with suppress(ClewError):
            return condition()

    return eventually(attempt, TIMEOUT)


def journal(unit):
    return sh(f"journalctl --no-pager -o cat -u {unit}")


def restart_agent(unit, how="restart"):
    starts = journal(unit).count("Registered")
    sh(f"systemctl {how} {unit}")
    wait(lambda: journal(unit).count("Registered") > starts)


@pytest.fixture(scope="module")
def admin():
    assert sh("hostname") == "guest", "These tests would change this machine."
    sh("useradd alice")
    # Under emulation an agent can take over a minute to restart, and its node would be lost.
    follow("The server", "--node-timeout 15m")
    wait((HOME / "url").exists)
    follow("The agent's token")
    # One guest has few CPUs, and these jobs are meant to contend for them.
    follow("The agent", "--vcores 8")
    with Client("http://127.0.0.1:8088", token=(HOME / "token").read_text().strip(), patience=TIMEOUT) as client:
        wait(lambda: client.get_node_report("guest").state == "RUNNING")
        yield client


@pytest.fixture
def alice(admin):
    with Client(admin.server, token=admin.create_token(user="alice").token, patience=TIMEOUT) as client:
        yield client
        print(sh("journalctl --no-pager -u 'clew-*' -n 12"))
        for app in client.get_applications(states=["ACCEPTED", "RUNNING"]):
            client.kill_application(app.application_id)
    wait(lambda: admin.get_cluster_metrics().containers == 0)


class Job:
    def __init__(self, client, script, vcores=1, **options):
        self.client = client
        submission = Submission(command=["sh", "-c", script], resource=Resource(64, vcores), **options)
        self.id = client.submit_application(submission)

    def containers(self):
        return self.client.get_containers(self.id)

    def process(self):
        """The one whose id the running container has printed."""
        printed = wait(lambda: "".join(output(self.client, c) for c in self.containers() if c.state == "RUNNING"))
        return psutil.Process(int(printed))

    def exit_status(self):
        self.client.wait_for_application(self.id, TIMEOUT)
        return self.containers()[0].exit_status


def test_jobs_of_3_vcores_and_1_divide_a_core_3_to_1(alice):
    jobs = [Job(alice, SPINNER, vcores) for vcores in (3, 1)]
    processes = [job.process() for job in jobs]
    wait(lambda: all(process.cpu_affinity() == [0] for process in processes))
    before = [sum(process.cpu_times()[:2]) for process in processes]

    def used():
        return [sum(process.cpu_times()[:2]) - start for process, start in zip(processes, before, strict=True)]

    wait(lambda: sum(used()) >= 10)

    big, small = used()
    print(f"3 vcores used {big:.2f} s and 1 vcore {small:.2f} s: {big / small:.2f} to 1.")
    assert 2.6 < big / small < 3.4
    assert processes[0].username() == "alice"
    wait(lambda: jobs[0].containers()[0].cpu_ms >= big * 1000)


def test_containers_keep_running_and_keep_their_limits_through_reloads_and_restarts(alice):
    job = Job(alice, "echo $$; until [ -e go ]; do sleep 1; done; exec tail /dev/zero", attempts=1)
    process = job.process()
    groups = Path(f"/proc/{process.pid}/cgroup").read_text()

    sh("systemctl daemon-reload; systemctl daemon-reexec; systemctl restart clew-server")
    restart_agent("clew-agent")
    restart_agent("clew-agent", "kill --signal KILL")

    assert "219/CGROUP" not in journal("clew-agent")
    assert Path(f"/proc/{process.pid}/cgroup").read_text() == groups
    assert Job(alice, "true").exit_status() == 0
    Path(process.cwd(), "go").touch()
    assert job.exit_status() == -104
    assert "needed more than its limit" in job.containers()[0].diagnostics, "The kernel should have enforced it."


def test_stopping_the_containers_unit_ends_them_and_uses_up_no_try(alice):
    saver = "trap 'sleep 1; echo saved; exit' TERM; echo $$; sleep 3600 & wait"
    jobs = [Job(alice, script, attempts=1) for script in [saver, *[SLEEPER] * 5]]
    processes = [job.process() for job in jobs]

    sh("systemctl stop clew-containers")

    assert not psutil.wait_procs(processes, TIMEOUT)[1]
    assert sh("systemctl show -P ActiveState clew-agent") == "inactive"
    restart_agent("clew-agent", "start")
    wait(lambda: all(job.containers()[0].exit_status is not None for job in jobs))
    assert [job.containers()[0].exit_status for job in jobs] == [-100] * 6
    assert output(alice, jobs[0].containers()[0]).endswith("saved\n")
    assert all(job.process().is_running() for job in jobs)


def test_killing_the_units_own_process_harms_no_container(alice):
    process = Job(alice, SLEEPER).process()

    sh("kill -KILL $(systemctl show -P MainPID clew-containers)")

    wait(lambda: sh("systemctl show -P SubState clew-containers") == "exited")
    assert Job(alice, "exec tail /dev/zero", attempts=1).exit_status() == -104
    assert process.is_running()


def test_the_node_offers_no_more_than_the_containers_unit_may_use(alice, admin):
    sh("systemctl restart clew-containers; systemctl set-property --runtime clew-containers MemoryMax=1G")

    restart_agent("clew-agent")

    wait(lambda: admin.get_node_report("guest").capacity.memory_mb == 1024)


@pytest.fixture
def own_unit(admin, request):
    """Starts a second agent from the lines of a [Service] section, and gives the name of its unit and node."""
    name = re.sub(r"\W|_", "-", request.node.name)[-30:].strip("-")

    def start(lines):
        Path(f"/run/systemd/system/{name}.service").write_text(
            f"{lines}\nStateDirectory={name}\nEnvironment=CLEW_HOME=/var/lib/{name} CLEW_SERVER={admin.server}\n"
            f"Environment=CLEW_TOKEN={admin.create_token(agent=name).token}\n"
            f"ExecStart=/opt/clew/bin/clew agent --name {name} --label {name}\n"
        )
        restart_agent(name, "start")
        return name

    yield start
    print(journal(name))


@pytest.mark.skipif(not VERSION_2, reason="Version 1 needs no delegation.")
def test_an_agent_leaves_alone_a_group_that_is_not_delegated(own_unit, alice):
    name = own_unit("[Service]")
    job = Job(alice, "echo $$; until [ -e go ]; do sleep 1; done; exec tail /dev/zero", attempts=1, labels=[name])
    process = job.process()

    sh("systemctl daemon-reload")

    assert "Delegate=yes" in journal(name)
    assert not (CGROUPS / f"system.slice/{name}.service/cgroup.subtree_control").read_text().strip()
    Path(process.cwd(), "go").touch()
    assert job.exit_status() == -104


@pytest.mark.skipif(not VERSION_2, reason="Version 1 needs no delegation.")
def test_an_agent_without_root_keeps_containers_in_its_own_unit(own_unit, alice):
    name = own_unit(re.search(r"```ini\n(.*?)```", PAGE, re.DOTALL)[1])
    process = Job(alice, SLEEPER, vcores=2, labels=[name]).process()

    group = CGROUPS / Path(f"/proc/{process.pid}/cgroup").read_text().strip().removeprefix("0::/")
    assert [(group / file).read_text() for file in ("cpu.weight", "pids.max")] == ["40\n", "8192\n"]
    if int(sh("systemctl --version").split()[1]) >= 254:
        restart_agent(name)
        assert process.is_running()
    else:
        assert f"systemd cannot restart {name}.service" in journal(name)


@pytest.mark.skipif(not VERSION_2, reason="Version 1 needs no delegation.")
def test_a_container_outlives_the_end_of_delegation(own_unit, alice):
    name = own_unit("[Service]\nDelegate=yes")
    job = Job(alice, "echo $$; until [ -e go ]; do sleep 1; done; exec tail /dev/zero", attempts=1, labels=[name])
    process = job.process()
    work = Path(process.cwd())

    (CGROUPS / f"system.slice/{name}.service/cgroup.subtree_control").write_text("-memory -cpu -pids")

    wait(lambda: "without the memory cgroup" in (work.parent / "supervisor.log").read_text())
    assert Job(alice, "true", labels=[name]).exit_status() == 0
    (work / "go").touch()
    assert job.exit_status() == -104
