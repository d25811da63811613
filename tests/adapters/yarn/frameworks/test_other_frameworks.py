"""DistributedShell, Flink, and Spark on HDFS, unchanged, on two agents. The last two are also seen in a browser."""

import re

import httpx
import pytest

from tests.adapters.yarn.frameworks.estate import JAVA_OPTIONS, TIMEOUT
from tests.adapters.yarn.rpc.test_spark import JOB, SUMS
from tests.browser import launched_chromium
from tests.processes import end_containers, eventually, free_port
from tools import frameworks, hadoop

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module", autouse=True)
def programs():
    """Fetch them while there is a network."""
    return (
        frameworks.distributed_shell(),
        frameworks.flink_home(),
        frameworks.flink_example("WordCount"),
        hadoop.spark_home(),
    )


def tracking_url(estate):
    server = estate.servers[0]
    reply = httpx.get(f"{server.url}/ws/v1/cluster/apps", headers={"Authorization": f"Bearer {server.token}"})
    return reply.json()["apps"]["app"][0].get("trackingUrl")


def visit(estate, look):
    """Open the application's tracking URL, sign in, and fail on any script error or refused request."""
    with launched_chromium() as browser:
        tab, errors = browser.new_page(), []
        tab.on("pageerror", errors.append)
        tab.on("console", lambda line: errors.append(line.text) if "Content Security Policy" in line.text else None)
        tab.goto(tracking_url(estate))
        tab.fill("[name=token]", estate.servers[0].token)
        tab.press("[name=token]", "Enter")
        look(tab)
        assert not tab.url.startswith(estate.servers[0].url)
        assert errors == []


@pytest.mark.parametrize("trouble", [None, "node", "leader"])
def test_distributed_shell_runs_its_script_in_every_container(estate, trouble):
    for _ in range(2):
        estate.add_server("--node-timeout", "10s")
    # Its master renames the script from several threads at once, which fails on a local file system.
    estate.start_hdfs()
    for _ in range(2):
        estate.add_node(memory="1G", vcores=3)
    (script := estate.folder / "script.sh").write_text(
        f"until test -e {estate.folder}/go; do sleep 0.1; done; echo $NM_HOST > {estate.folder}/done-$CONTAINER_ID"
    )
    jar = frameworks.distributed_shell()
    options = [
        "-jar",
        jar,
        "-shell_script",
        script,
        "-num_containers",
        3,
        "-master_memory",
        512,
        "-container_memory",
        64,
    ]

    job = estate.start("hadoop", "jar", jar, *options)
    job.until(lambda: sum(each.state == "RUNNING" for each in estate.containers()) == 4)
    if trouble == "leader":
        estate.servers[0].kill()
    elif trouble == "node":
        master = estate.containers()[0]
        (lost,) = (agent for name, agent in estate.agents.items() if name != master.assigned_node)
        lost.kill()
        end_containers(lost.folder)
    (estate.folder / "go").touch()

    assert "Application completed successfully" in job.finish()
    assert [path.read_text() for path in estate.folder.glob("done-*")] == ["127.0.0.1\n"] * 3


def test_spark_is_staged_on_hdfs_and_its_pages_are_reached_through_the_proxy(estate):
    estate.add_server("--proxy-port", free_port())
    estate.start_hdfs()
    for _ in range(2):
        estate.add_node(memory="2400M")
    settings = {"spark.yarn.stagingDir": f"{estate.file_system}/staging", "spark.ui.enabled": "true"}

    spark = estate.start_spark(JOB, estate.folder, "seen", mode="cluster", credentials=estate.tokens, settings=settings)
    eventually(lambda: (estate.folder / "after-start").exists() or spark.poll() is not None, TIMEOUT)
    assert spark.poll() is None, (estate.folder / "spark.out").read_text()

    def look(tab):
        tab.get_by_text("Completed Jobs").first.wait_for()
        tab.get_by_role("link", name="Executors").click()
        # A script fills this table from Spark's REST API.
        tab.locator("#active-executors-table").get_by_text("driver").first.wait_for()

    visit(estate, look)
    (estate.folder / "seen").touch()

    assert spark.wait(TIMEOUT) == 0
    submitted = (estate.folder / "spark.out").read_text()
    assert (
        f"-> {estate.file_system}/staging" in submitted and f"tracking URL: {estate.servers[0].url}/proxy/" in submitted
    )
    assert f"After seen: {SUMS}" in estate.run("yarn", "logs", "-applicationId", estate.newest().application_id)


def test_flink_runs_in_application_mode_and_its_pages_and_logs_can_be_read(estate):
    estate.add_server("--proxy-port", free_port())
    for _ in range(2):
        estate.add_node(memory="1200M")
    (texts := estate.folder / "in").mkdir()
    (texts / "a.txt").write_text("to be or not to be")
    hosts = ("rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host")
    settings = dict.fromkeys(hosts, "127.0.0.1") | {
        "yarn.staging-directory": f"{estate.file_system}/staging",
        "jobmanager.memory.process.size": "900m",
        "taskmanager.memory.process.size": "1100m",
        "env.java.opts.all": JAVA_OPTIONS.removeprefix("-Xmx256m ") + " --add-opens=java.base/java.util=ALL-UNNAMED",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    class_path = estate.run("hadoop", "classpath").strip()

    arguments = [frameworks.flink_example("WordCount"), "--input", texts, "--discovery-interval", "1s"]
    estate.run(
        frameworks.flink_home() / "bin/flink",
        "run",
        "-t",
        "yarn-application",
        *options,
        *arguments,
        HADOOP_CLASSPATH=class_path,
        FLINK_LOG_DIR=str(estate.folder),
    )

    app_id = estate.newest().application_id
    eventually(lambda: "(be,2)" in estate.clew("app", "logs", app_id).stdout, TIMEOUT)
    visit(estate, lambda tab: tab.get_by_role("cell", name="WordCount").first.wait_for())
    estate.clear()
    logs = estate.run("yarn", "logs", "-applicationId", app_id)
    assert {"jobmanager.log", "taskmanager.log", "taskmanager.out"} <= set(re.findall(r"(?m)^LogType:(\S+)", logs))
    assert "(to,2)" in logs
