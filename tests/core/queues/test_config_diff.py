import pytest

from clew.core.access.acl import NOBODY, Acl
from clew.core.queues.config import Bound, PlacementRule, PlanSettings, QueueConfig, QueueSettings, SharingConfig
from clew.core.queues.config_diff import describe_bound, describe_changes
from clew.core.resources import Resource
from clew.core.values.units import DAY, HOUR, SECOND

ROOT = QueueConfig("root", is_parent=True)


def cluster(*queues):
    return SharingConfig(queues=(ROOT, *queues))


def leaf(name, **settings):
    return QueueConfig(f"root.{name}", settings=QueueSettings(**settings))


def test_reordering_queues_changes_nothing():
    assert describe_changes(cluster(leaf("a"), leaf("b")), cluster(leaf("b"), leaf("a"))) == []


def test_queues_are_added_changed_and_removed():
    old = cluster(leaf("a", max_apps=5), leaf("b"))
    new = cluster(leaf("a", weight=2.5), leaf("c", min=Bound(percents={"*": 40}), plan=PlanSettings()), leaf("d"))

    assert describe_changes(old, new) == [
        "Change root.a: weight from 1 to 2.5",
        "Change root.a: max_apps from 5 to unset",
        "Add root.c: min = 40%; reservable = true",
        "Add root.d",
        "Remove root.b",
    ]


@pytest.mark.parametrize(
    ("field", "old", "new", "change"),
    [
        ("max", Bound({"memory_mb": 65536}), Bound({"memory_mb": 65537}), "max from 64 GiB to 65,537 MiB"),
        ("max_lifetime_ms", DAY, DAY + SECOND, "max_lifetime from 1d to 86401s"),
        ("submit", NOBODY, Acl(("ann",), ("ops",)), "submit from nobody to users [ann] and groups [ops]"),
        ("labels", None, (), "labels from unset to []"),
        ("plan", PlanSettings(), PlanSettings(window_ms=HOUR), "reservable.window from unset to 1h"),
    ],
)
def test_the_smallest_change_shows(field, old, new, change):
    before, after = (cluster(leaf("a", **{field: value})) for value in (old, new))

    assert describe_changes(before, after) == [f"Change root.a: {change}"]


def test_templates_and_cluster_settings_show():
    new = SharingConfig(
        queues=(QueueConfig("root", True, template=QueueSettings(max_apps=3)), leaf("default")),
        placement=(SharingConfig().placement[0], PlacementRule(None, applies_to=Acl(("eve",)))),
        user_max_running_apps={"ann": 2},
        round_up_to=Resource(512, 1),
        preemption_grace_ms=0,
    )

    assert describe_changes(SharingConfig(), new) == [
        "Change root: template.max_apps from unset to 3",
        'Change placement rule 2 from "root.default" (if missing, create) to refuse for users [eve]',
        "Change user_max_running_apps of ann from unset to 2",
        "Change round_up_to from unset to 512 MiB, 1 vcore",
        "Change preemption_grace from 15s to 0ms",
    ]


@pytest.mark.parametrize(
    ("bound", "text"),
    [
        (Bound(), "none"),
        (Bound({"gpus": 0, "vcores": 32, "memory_mb": 1536}), "1.5 GiB, 32 vcores, 0 GPUs"),
        (Bound({"gpus": 2}, {"*": 50, "memory_mb": 12.5}), "2 GPUs, 12.5% of memory, 50% of the rest"),
    ],
)
def test_a_bound_reads_as_people_say_it(bound, text):
    assert describe_bound(bound) == text
