"""Stock `spark-submit --master yarn`, on two agents."""

from pathlib import Path

import psutil
import pytest

from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.processes import eventually

JOB = Path(__file__).with_name("spark_job.py")
SUMS = "[(0, 166167000), (1, 166666500)]"
TIMEOUT = 500

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def cluster(tmp_path):
    with YarnCluster(tmp_path) as cluster:
        cluster.add_server()
        # Too small for a master and two executors to share one.
        for _ in range(2):
            cluster.add_agent(memory="2400M")
        yield cluster


class Run:
    def __init__(self, cluster, *gates, mode, script=JOB, settings=()):
        self.cluster, self.admin, credentials = cluster, cluster.client(), cluster.credentials("ann")
        self.process = cluster.start_spark(
            script, cluster.folder, *gates, mode=mode, credentials=credentials, settings=settings
        )

    @property
    def output(self):
        return (self.cluster.folder / "spark.out").read_text()

    @property
    def app(self):
        (app,) = self.admin.get_applications()
        return app

    def containers(self, purpose="WORKER"):
        return [each for each in self.admin.get_containers(self.app.current_attempt_id) if each.purpose == purpose]

    def running(self):
        return [each for each in self.containers() if each.state == "RUNNING"]

    def until(self, condition):
        def holds():
            assert self.process.poll() is None, self.output
            return condition()

        return eventually(holds, TIMEOUT)

    def round_done(self, gate):
        self.until((self.cluster.folder / f"after-{gate}").exists)

    def finish(self, gate=None):
        if gate:
            (self.cluster.folder / gate).touch()
        return self.process.wait(TIMEOUT)

    def master_output(self):
        logs = self.cluster.clew("container", "logs", self.containers("MASTER")[0].container_id)
        return logs.stdout + logs.stderr


def kill_java_of(container):
    for process in psutil.process_iter(["name", "environ"]):
        if process.info["name"] == "java" and (process.info["environ"] or {}).get("CONTAINER_ID") == container:
            process.kill()


@pytest.mark.parametrize("mode", ["cluster", pytest.param("client", marks=pytest.mark.slow)])
def test_a_job_survives_a_killed_executor_and_a_server_restart(cluster, mode):
    spark = Run(cluster, "trouble", mode=mode)
    spark.round_done("start")
    first, second = spark.until(lambda: len(running := spark.running()) == 2 and running)
    assert len({each.assigned_node for each in (first, second, *spark.containers("MASTER"))}) == 2

    kill_java_of(first.container_id)
    spark.until(lambda: len(spark.containers()) == 3 and len(spark.running()) == 2)
    cluster.servers[0].kill()
    kill_java_of(second.container_id)
    cluster.servers[0].start()
    spark.until(lambda: len(spark.containers()) >= 4 and len(spark.running()) == 2)

    assert spark.finish("trouble") == 0, spark.output
    app, told = spark.app, spark.master_output()
    assert (app.name, app.user, app.application_type) == (
        "spark_job.py" if mode == "cluster" else "squares",
        "ann",
        "SPARK",
    )
    assert (app.state, app.final_status) == ("FINISHED", "SUCCEEDED")
    assert len(spark.admin.get_application_attempts(app.application_id)) == 1
    assert f"After trouble: {SUMS}" in (told if mode == "cluster" else spark.output)
    assert [each.exit_status for each in spark.containers()[:2]] == [137, 137]
    for killed in (first, second):
        assert told.count(f"Completed container {killed.container_id}") == 1
    story = cluster.clew("audit", app.application_id).stdout
    assert all(word in story for word in ("ann", first.container_id, "137", "SUCCEEDED")), story


@pytest.mark.slow
def test_spark_ships_its_own_jars_when_told_nothing_else(cluster):
    spark = Run(cluster, mode="client", settings={"spark.yarn.jars": None, "spark.executor.instances": 1})

    assert spark.finish() == 0, spark.output
    assert f"After start: {SUMS}" in spark.output


@pytest.mark.slow
def test_spark_gives_up_an_executor_whose_node_is_drained(cluster):
    spark = Run(cluster, "never", mode="cluster", settings={"spark.decommission.enabled": "true"})
    spark.round_done("start")
    executor, _ = spark.until(lambda: len(running := spark.running()) == 2 and running)

    spark.admin.drain_node(executor.assigned_node)

    spark.until(lambda: "Decommission executors" in spark.master_output())
    spark.admin.kill_application(spark.app.application_id)
    assert spark.finish() == 1


@pytest.mark.slow
def test_a_failing_job_is_tried_twice_and_says_why(cluster, tmp_path):
    (tmp_path / "failing.py").write_text("raise SystemExit('no such table')")
    spark = Run(cluster, mode="cluster", script=tmp_path / "failing.py")

    assert spark.finish() == 1
    assert spark.app.final_status == "FAILED"
    assert len(spark.admin.get_application_attempts(spark.app.application_id)) == 2
    assert "no such table" in spark.master_output()


@pytest.mark.slow
def test_a_job_follows_a_failover_and_stops_when_it_is_killed(cluster):
    cluster.add_server()
    spark = Run(cluster, "never", mode="cluster")
    spark.round_done("start")
    first, _ = spark.until(lambda: len(running := spark.running()) == 2 and running)

    cluster.servers[0].kill()
    kill_java_of(first.container_id)
    spark.until(lambda: len(spark.containers()) >= 3 and len(spark.running()) == 2)
    spark.admin.kill_application(spark.app.application_id)

    assert spark.finish() == 1
    assert "is killed" in spark.output
    eventually(lambda: spark.app.containers == 0)
