"""The manual's programs for Kafka's own clients, which its general test cannot run."""

import subprocess
import sys

import pytest

from tests.manual.pages import PAGES
from tests.processes import clean_env, run_clew
from tests.shared_data import unavailable
from tools.hadoop import QUICK_START, can_run, class_path

pytestmark = pytest.mark.kafka
JARS = "org.apache.avro:avro:1.12.1", "org.apache.kafka:kafka-clients:4.3.1"


def program(page, word, cluster):
    (code,) = [block.code for block in PAGES[f"docs/building/{page}.md"].blocks if word in block.code]
    brokers, name = cluster.log_url.removeprefix("kafka://").split("/")
    return code.replace("broker:9092", brokers).replace('"clew.', f'"{name}.')


def test_the_clusters_id_is_found_from_kafka_alone(start):
    with start() as cluster:
        found = subprocess.check_output(
            [sys.executable, "-c", program("producers", "CHAIN_MARKED", cluster)], text=True
        )

        assert found.strip() == cluster.client().get_cluster_metrics().cluster_id


def test_java_submits_a_job_and_sees_it_end(start, tmp_path):
    if not can_run():
        unavailable("Install Maven and JDK 17 or newer.")
    java = ["java", *QUICK_START, "-cp", class_path(JARS)]
    with start(1, auth="simple") as cluster:
        run_clew("schemas", tmp_path / "schemas", env=clean_env())
        (tmp_path / "Submit.java").write_text(program("producers", "class Submit", cluster))
        (tmp_path / "JobEnds.java").write_text(program("consumers", "class JobEnds", cluster))

        with subprocess.Popen([*java, "JobEnds.java"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as consumer:
            try:
                subprocess.run([*java, "Submit.java"], cwd=tmp_path, check=True)
                line = consumer.stdout.readline()
            finally:
                consumer.kill()

        (app,) = cluster.client().get_applications()
        assert (line, app.user) == (f"{app.application_id} SUCCEEDED\n", "alice")
