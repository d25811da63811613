"""The two examples, in processes that cannot import Clew."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import clean_env, run_clew

pytestmark = pytest.mark.kafka
EXAMPLES = Path(__file__).parents[3] / "examples/producers"
WITHOUT_CLEW = "import runpy, sys; sys.modules['clew'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"


def example(name, *arguments, **env):
    command = [sys.executable, "-c", WITHOUT_CLEW, EXAMPLES / name, *arguments]
    return subprocess.Popen(command, env=clean_env(**env), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_one_example_submits_a_job_and_the_other_sees_it_finish(start, tmp_path):
    run_clew("schemas", tmp_path / "schemas", env=clean_env())
    with_schemas = ["--schemas", tmp_path / "schemas"]
    with start(1) as cluster, example("follow_events.py", *with_schemas, cluster.log_url) as follower:
        try:
            client = cluster.client()
            arguments = [*with_schemas, cluster.log_url, client.get_cluster_metrics().cluster_id, "--", "echo", "hello"]
            plain = example("submit_job.py", *arguments)
            sealed = example("submit_job.py", *arguments, CLEW_TOKEN=client.create_token(user="alice").token)

            assert "It is not sealed" in plain.communicate()[1]
            app = sealed.communicate()[0].strip()
            finished = next(each for each in map(json.loads, follower.stdout) if each["type"] == "ApplicationFinished")
        finally:
            follower.terminate()

        assert (finished["application_id"], finished["final_status"]) == (app, "SUCCEEDED")
        assert client.get_application_report(app).user == "alice"
