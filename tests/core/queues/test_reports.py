from clew.adapters.serialization import from_plain, to_plain
from clew.core.queues.config import Bound
from clew.core.queues.reports import QueueInfo
from tests.core.world import bound


def test_the_effective_maximum_is_what_a_queue_can_really_use(world):
    world.configure({"eng": {"max": bound(vcores=6)}, "eng.ml": {"max": bound("20G", vcores=8)}, "eng.ml.train": {}})
    world.add_node("32G", 12)
    job = world.run(queue="train", tasks=12)

    train, ml = world.queue("train"), world.queue("eng.ml")

    assert (train.max.vcores, train.effective_max) == (12, {"memory_mb": 20 * 1024, "vcores": len(job.containers)})
    assert train.max_inherited_from == {"memory_mb": "root.eng.ml", "vcores": "root.eng"}
    assert (ml.effective_max, ml.max_inherited_from) == (train.effective_max, {"vcores": "root.eng"})


def test_a_maximum_of_0_is_kept_and_one_above_the_capacity_is_lowered(world):
    world.configure({"cpu": {"max": bound(vcores=100, gpus=0)}, "closed": {"max": Bound(percents={"*": 0})}})
    world.add_node("8G", 8, gpus=2)

    assert world.queue("cpu").effective_max == {"memory_mb": 8192, "vcores": 8, "gpus": 0}
    assert world.queue("closed").effective_max == {"memory_mb": 0, "vcores": 0, "gpus": 0}


def test_a_users_effective_maximum_follows_the_ancestors_too(world):
    world.configure({"eng": {"user_max": bound(vcores=2), "max": bound("4G")}, "eng.ml": {}})
    world.add_node("8G", 8)

    assert world.queue("ml").effective_user_max == {"memory_mb": 4096, "vcores": 2}


def test_a_report_from_a_server_that_sends_no_effective_maximum_has_the_queues_own(world):
    world.add_node("8G", 8)
    sent = {name: value for name, value in to_plain(world.queue()).items() if not name.startswith("effective")}

    assert from_plain(sent, QueueInfo) == world.queue()
