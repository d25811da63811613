import pytest

from clew.adapters.queue_files.hadoop_values import resources
from clew.core.errors import QueueFileError
from clew.core.queues.state import QueueTree
from clew.core.resources import Resource
from tests.adapters.queue_files.files import fair
from tests.shared_data import vectors


@vectors("resource_strings")
def test_hadoops_resource_strings_give_a_queue_its_bounds(case, load, refusal):
    element = "minResources" if case["omitted_means"] == "zero" else "maxResources"
    file = fair(f'<queue name="a"><{element}>{case["text"]}</{element}></queue>')
    if case["expected"] == "error":
        assert refusal(file).startswith(f"line 2: {element}: ")
        return

    cluster = case["cluster"] or {}
    bounds = QueueTree(load(file).config, Resource.of(cluster))["root.a"].bounds

    types = ["memory_mb", "vcores", *case["extra_types"]]
    if element == "minResources":
        assert {name: bounds.min[name] for name in types} == case["expected"]
    else:
        assert {name: bounds.max.get(name, cluster.get(name, "unbounded")) for name in types} == case["expected"]


def test_yarns_name_for_gpus_is_translated():
    assert resources("yarn.io/gpu=2,\n  memory-mb = 512").amounts == {"gpus": 2, "memory_mb": 512}


@pytest.mark.parametrize("text", ["", "8 gb, 2 vcores", "vcores=2, memory-mb=50%", "vcores=1, vcores=2", "1 mb, 2 mb"])
def test_what_is_not_one_of_the_spellings_is_refused_with_examples(text):
    with pytest.raises(QueueFileError, match='Write "1024 mb, 2 vcores"'):
        resources(text)
