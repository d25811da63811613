"""The queues page and the queue commands give the same figures."""

import re

from clew import LocalCluster, Resource
from tests.adapters.console.jobs import words
from tests.processes import clean_env, run_clew

QUEUES = """
[queues.eng]
max = { vcores = 6 }

[queues.eng.ml]

[queues.frozen]
max = { vcores = 0 }
"""


def test_the_page_and_the_list_show_the_effective_maximum(tmp_path, visitor):
    (tmp_path / "queues.toml").write_text(QUEUES)
    with LocalCluster(capacity=Resource(8192, 12), queues=tmp_path / "queues.toml") as cluster:
        page = visitor(cluster.url, cluster.token).get("/queues")
        listed = run_clew("queue", "list", env=clean_env(CLEW_HOME=str(cluster.home))).stdout

    rows = [words(page, queue).replace("\N{EN DASH}", "-") for queue in ("root.eng.ml", "root.frozen")]
    assert rows == ["ml - - - - 6 set by eng 1 - -", "frozen - - - - 0 1 - -"]
    maxima = {cells[0]: cells[-1] for line in listed.splitlines() for cells in [re.split(r"  +", line)]}
    assert (maxima["root.eng.ml"], maxima["root.frozen"]) == ("8 GiB, 6 vcores", "8 GiB, 0 vcores")
