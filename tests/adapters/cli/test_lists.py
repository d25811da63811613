"""The options that sort, count and search lists."""

import json
import re

from clew import LocalCluster, Submission
from tests.processes import clean_env, run_clew


def test_lists_are_sorted_counted_and_searched(tmp_path):
    with LocalCluster() as cluster:
        admin = cluster.client()
        env = clean_env(CLEW_HOME=str(tmp_path), CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token)
        stuck = [admin.submit_application(Submission(command=["true"], labels=["absent"])) for _ in range(2)]
        failed = admin.submit_application(Submission(command=["false"], name="nightly"))
        settled_by = admin.wait_for_application(failed, 60).outcome_container_id

        def clew(line):
            return run_clew(*line.split(), env=env).stdout

        by_wait = json.loads(clew("app list --all --waiting --sort wait --reverse --json"))

        assert [app["application_id"] for app in by_wait] == stuck[::-1]
        assert re.search(rf"{stuck[0]} .* so far\n{stuck[1]} ", clew("app list --sort wait"))
        assert re.search(rf"Settled by +{settled_by}", clew(f"app status {failed}"))
        assert clew("events --search NIGHT --type ContainerFinished --count") == "1\n"
