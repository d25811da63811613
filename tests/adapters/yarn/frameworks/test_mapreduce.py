"""Hadoop's own MapReduce examples, unchanged, on two agents."""

import re
from collections import Counter

import pytest

from tests.processes import end_containers, eventually
from tools import frameworks

pytestmark = pytest.mark.timeout(900)

TEXTS = {f"{number}.txt": f"a b word{number} " * (1000 + number) for number in range(2)}
COUNTS = Counter(" ".join(TEXTS.values()).split())
TWO_REDUCERS = {"mapreduce.job.reduces": 2}


@pytest.fixture(scope="module", autouse=True)
def examples():
    """Fetch the jar while there is a network."""
    return frameworks.mapreduce_examples()


def two_nodes(estate, servers=1):
    """Each has room for two containers."""
    for _ in range(servers):
        estate.add_server("--node-timeout", "10s")
    for _ in range(2):
        estate.add_node(memory="1G")


def write_texts(estate):
    (estate.folder / "in").mkdir()
    for name, text in TEXTS.items():
        (estate.folder / "in" / name).write_text(text)
    return estate.folder / "in"


def counts_in(folder):
    lines = [line.split() for path in folder.glob("part-*") for line in path.read_text().splitlines()]
    return {word: int(count) for word, count in lines}


def test_wordcount_shuffles_between_nodes_and_its_logs_can_be_read(estate):
    two_nodes(estate)

    job = estate.start_example("wordcount", write_texts(estate), "out", settings=TWO_REDUCERS)
    job.until(lambda: "map 0% reduce 0%" in job.output)
    app_id = estate.newest().application_id
    while_running = estate.run("yarn", "logs", "-applicationId", app_id)
    job.finish()

    assert counts_in(estate.folder / "out") == COUNTS
    assert "Shuffled Maps =4" in job.output
    assert len({each.assigned_node for each in estate.containers()}) == 2
    assert "LogType:syslog" in while_running and "Created MRAppMaster" in while_running
    finished = estate.run("yarn", "logs", "-applicationId", app_id)
    assert set(re.findall(r"Container: (\S+) on node", finished)) >= {
        e.container_id for e in estate.containers() if e.run_ms
    }
    assert finished.count("Final Counters for attempt") == 4
    printed = estate.clew("app", "logs", app_id)
    assert printed.stdout.count("Final Counters for attempt") == 4 and "also has log files: syslog" in printed.stderr
    eventually(lambda: not list(estate.folder.glob("node*/home/nodes/*/containers/*/work/tmp/output")))


@pytest.mark.slow
def test_an_uber_job_finishes_on_a_node_with_no_shuffle_service(estate):
    estate.add_server()
    estate.add_agent(env=estate.hadoop_env)

    job = estate.start_example(
        "wordcount", write_texts(estate), "out", settings={"mapreduce.job.ubertask.enable": "true"}
    )

    assert "uber mode : true" in job.finish()
    assert counts_in(estate.folder / "out") == COUNTS
    other = estate.start_example("wordcount", "in", "other", settings={"mapreduce.map.maxattempts": 2})
    assert "Start its agent with --shuffle-port" in other.finish(1)


def lose_a_node_after_its_maps(estate, job):
    """The node that is lost does not have the master."""
    master, *tasks = estate.containers()
    node = next(each.assigned_node for each in tasks if each.assigned_node != master.assigned_node)
    estate.agents[node].kill()
    end_containers(estate.agents[node].folder)


def fail_over(estate, job):
    estate.servers[0].kill()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [None, lose_a_node_after_its_maps, fail_over])
@pytest.mark.parametrize("program", ["wordcount", "terasort"])
def test_a_job_gives_the_right_result(estate, program, trouble):
    two_nodes(estate, servers=2)
    if program == "terasort":
        # Its tasks cannot find their own copy of its partition list if the default file system is the local one.
        estate.start_hdfs()
        generated = estate.start_example("teragen", 300_000, "in", settings={"mapreduce.job.maps": 3}).finish()
    else:
        write_texts(estate)
    settings = TWO_REDUCERS | {
        "mapreduce.job.reduce.slowstart.completedmaps": 1,
        "mapreduce.client.progressmonitor.pollinterval": 50,
    }

    job = estate.start_example(program, "in", "out", settings=settings)
    job.until(lambda: "map 100% reduce 0%" in job.output)
    if trouble:
        trouble(estate, job)
    job.finish()

    app = estate.newest()
    assert (app.final_status, len(estate.admin.get_application_attempts(app.application_id))) == ("SUCCEEDED", 1)
    if trouble is lose_a_node_after_its_maps:
        assert (
            "because it ran on unusable node"
            in estate.clew("app", "logs", app.application_id, "--log-file", "syslog", check=False).stdout
        )
    if program == "terasort":
        validated = estate.start_example("teravalidate", "out", "report").finish()
        # It reports every record that is out of order, and the sum of all their checksums.
        report = estate.run("hadoop", "fs", "-cat", "report/part-r-00000")
        assert report.endswith(f"\nchecksum\t{int(re.search('CHECKSUM=([0-9]+)', generated)[1]):x}\n")
        assert "Map input records=300000" in validated and "Reduce output records=1\n" in validated
    else:
        assert counts_in(estate.folder / "out") == COUNTS


@pytest.mark.slow
def test_a_job_is_staged_on_hdfs_and_reads_and_writes_there(estate):
    estate.add_server()
    estate.start_hdfs()
    for _ in range(2):
        estate.add_node(memory="1G")
    estate.run("hadoop", "fs", "-put", write_texts(estate), "/in")

    job = estate.start_example("wordcount", "/in", "/out", settings=TWO_REDUCERS)

    assert "HDFS: Number of bytes written" in job.finish()
    estate.run("hadoop", "fs", "-get", "/out", ".")
    assert counts_in(estate.folder / "out") == COUNTS
