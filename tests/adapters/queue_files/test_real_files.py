"""Files that other people wrote for Hadoop, against the trees that their SOURCES.md lists."""

import re

import pytest

from clew.adapters.queue_files.load import load_queue_file
from clew.core.resources import MEMORY
from tests.adapters.queue_files.files import CLUSTER, placed, tree
from tests.shared_data import shared_path

pytestmark = pytest.mark.vectors
FAIR = ["many-features", "simulator-sample", "impala-acls", "impala-minicluster", "legacy-pools", "no-queues"]
CAPACITY = ["hadoop-default", "simulator-sample", "nested", "emr-mappings", "deep-labels"]


def real(name):
    return load_queue_file(shared_path(f"data/configs/{name}.xml"))


def listed_tree(name):
    sources = shared_path("data/configs/SOURCES.md").read_text()
    return re.search(rf"## {name}\.xml\n.*?```\n(.*?)```", sources, re.DOTALL)[1].splitlines()


def kind(queue):
    return "parent" if queue.is_parent else "leaf"


@pytest.mark.parametrize("name", [f"fair-{name}" for name in FAIR])
def test_a_fair_file_gives_its_tree(name):
    queues = tree(real(name)).values()

    assert [f"{q.path} weight={q.settings.weight:g} {kind(q)}" for q in queues] == listed_tree(name)


@pytest.mark.parametrize("name", [f"capacity-{name}" for name in CAPACITY])
def test_a_capacity_file_gives_its_tree(name):
    def most(queue):
        return queue.bounds.max.get(MEMORY, CLUSTER.memory_mb)

    def line(queue):
        parent, least = queue.parent or queue, queue.bounds.min.memory_mb
        return (
            f"{queue.path} capacity={100 * least / parent.bounds.min.memory_mb:g} "
            f"max={100 * most(queue) / most(parent):g} absolute={100 * least / CLUSTER.memory_mb:g} {kind(queue)}"
        )

    assert [line(queue) for queue in tree(real(name)).values()] == listed_tree(name)


def test_mappings_to_short_names_reach_their_leaves():
    file = real("capacity-emr-mappings")

    assert placed(file, user="user4") == "root.analytics.data_science"
    assert placed(file, groups=["group2"]) == "root.analytics.data_engineering"
    assert placed(file) == "root.default"


def test_users_inside_impalas_elements_are_not_user_limits():
    file = real("fair-impala-acls")

    assert file.config.user_max_running_apps == {}
    assert "line 4: userQueryLimit: It has no effect in root, on Hadoop or here." in file.ignored
