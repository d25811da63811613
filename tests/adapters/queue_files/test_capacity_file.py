import json

import pytest

from clew.core.errors import AccessDeniedError, QueueNotFoundError
from clew.core.queues.config import PlanSettings
from clew.core.resources import Resource
from tests.adapters.queue_files.files import capacity, placed, tree

TWO = {"root.queues": "default,b", "root.default.capacity": 75, "root.b.capacity": 25}
NESTED = TWO | {"root.b.queues": "x,y", "root.b.x.capacity": 40, "root.b.y.capacity": 60}
CREATING = TWO | {"root.b.auto-create-child-queue.enabled": "true", "root.b.leaf-queue-template.capacity": 20}


def test_weights_divide_the_parents_guarantee(load):
    queues = tree(load(capacity(NESTED | {"root.b.x.capacity": "1w", "root.b.y.capacity": "4.0w"})))

    assert queues["root.b.y"].settings.weight == 4
    assert queues["root.b.y"].bounds.min == Resource(20_000, 200)


def test_absolute_amounts_are_guarantees_and_weigh_by_memory(load):
    amounts = {"root.default.capacity": "[memory=3Gi,vcores=1]", "root.b.capacity": "[memory=1024,yarn.io/gpu=2]"}
    queues = tree(load(capacity(TWO | amounts)))

    assert queues["root.b"].bounds.min == Resource(1024, 0, gpus=2)
    assert (queues["root.default"].settings.weight, queues["root.b"].settings.weight) == (75, 25)


def test_kinds_may_mix_outside_legacy_mode(load):
    file = load(capacity(TWO | {"root.b.capacity": "1w", "legacy-queue-mode.enabled": "false"}))

    assert tree(file)["root.b"].bounds.min == Resource(25_000, 250)


@pytest.mark.parametrize(
    ("more", "limit"),
    [
        ({}, {"memory_mb": 25_000}),
        ({"user-limit-factor": 2}, {"memory_mb": 50_000}),
        ({"user-limit-factor": 2, "root.b.user-limit-factor": -1}, {}),
        ({"resource-calculator": "org.example.DominantResourceCalculator"}, {"memory_mb": 25_000, "vcores": 250}),
    ],
)
def test_a_user_gets_a_multiple_of_the_guarantee(load, more, limit):
    assert tree(load(capacity(TWO | more)))["root.b"].bounds.user_max == limit


def test_a_leaf_inherits_from_its_parent_unless_it_says_otherwise(load):
    keys = ["disable_preemption", "maximum-application-lifetime", "accessible-node-labels", "maximum-allocation-mb"]
    parent = {f"root.b.{key}": value for key, value in zip(keys, ["true", 60, "gpu", 1024], strict=True)}
    child = {f"root.b.y.{key}": value for key, value in zip(keys, ["false", 0, " ", 4096], strict=True)}
    file = load(capacity(NESTED | parent | child))
    x, y = tree(file)["root.b.x"], tree(file)["root.b.y"]

    assert (x.settings.preemptable, x.settings.max_lifetime_ms, x.settings.labels) == (False, 60_000, ("gpu",))
    assert (y.settings.preemptable, y.settings.max_lifetime_ms, y.settings.labels) == (True, None, ())
    assert (x.max_container(), y.max_container()) == ({"memory_mb": 1024}, {"memory_mb": 4096})
    assert file.ignored == ()


def test_application_limits_and_reservations(load):
    limits = {"maximum-applications": 100, "root.b.max-parallel-apps": 4, "user.ann.lee.max-parallel-apps": 2}
    plan = {"root.b.reservable": "true", "root.b.average-capacity": 0.25, "root.b.instantaneous-max-capacity": 50}
    file = load(capacity(TWO | limits | plan))

    settings = tree(file)["root.b"].settings
    assert (settings.max_apps, settings.max_running_apps) == (25, 4)
    assert settings.plan == PlanSettings(user_average_percent=25, user_peak_percent=50)
    assert file.config.user_max_running_apps == {"ann.lee": 2}


def test_a_value_may_refer_to_another_property_and_not_to_the_environment(load, refusal, monkeypatch):
    monkeypatch.setenv("SHARE", "25")
    file = load(capacity(TWO | {"root.b.maximum-capacity": "${yarn.scheduler.capacity.root.default.capacity}"}))

    assert tree(file)["root.b"].bounds.max["memory_mb"] == 75_000
    assert '"${env.SHARE}" is not a capacity' in refusal(capacity(TWO | {"root.b.capacity": "${env.SHARE}"}))


def test_a_mapping_creates_queues_from_the_template(load):
    file = load(capacity(CREATING | {"queue-mappings": "g:eng:b.%user"}))

    assert placed(file, groups=["eng"]) == "root.b.ann"
    assert tree(file).create("root.b.ann").bounds.min == Resource(5000, 50)
    assert placed(file) == "root.default"
    with pytest.raises(QueueNotFoundError):
        placed(file, "missing")


@pytest.mark.parametrize(("override", "queue"), [("false", "root.b.y"), ("true", "root.b.x")])
def test_a_mapping_beats_the_request_only_if_told_to(load, override, queue):
    file = load(capacity(NESTED | {"queue-mappings": "u:ann:x", "queue-mappings-override.enable": override}))

    assert placed(file, "y") == queue


def test_json_rules(load):
    rules = [
        {"type": "user", "matches": "eve", "policy": "reject"},
        {"type": "application", "matches": "etl", "policy": "reject"},
        {"type": "group", "matches": "eng", "policy": "user", "parentQueue": "root.b"},
    ]
    file = load(capacity(CREATING | {"mapping-rule-format": "json", "mapping-rule-json": json.dumps({"rules": rules})}))

    assert placed(file, groups=["eng"]) == "root.b.ann"
    assert "Rule 2 is left out" in file.ignored[-1]
    with pytest.raises(AccessDeniedError):
        placed(file, user="eve")


NOTES = {
    "root.b.maximum-capacty": 'Clew has no such setting. Did you mean "maximum-capacity"?',
    "root.b.x.acl-submit-applications": 'Did you mean "acl_submit_applications"?',
    "queue-mapping": 'Did you mean "queue-mappings"?',
    "root.gone.capacity": '"gone" is not listed in root.queues.',
    "root.b.gone.state": '"gone" is not listed in root.b.queues.',
    "root.b.user-limit-factor": "Only a leaf uses this",
    "root.b.x.minimum-user-limit-percent": "A user has one fixed limit",
    "root.b.accessible-node-labels.gpu.capacity": "not of each label",
    "node-locality-delay": "This tunes Hadoop's scheduling loop",
}


@pytest.mark.parametrize("key", NOTES)
def test_a_setting_that_is_not_honoured_is_named(load, key):
    [note] = load(capacity(NESTED | {key: 5})).ignored

    assert note.startswith(f"line 8: {key}: ")
    assert NOTES[key] in note


REFUSALS = {
    "root.queues is not set": {"root.queues": ""},
    "line 2: root.queues: the capacities of these queues add up to 95.": {"root.b.capacity": 20},
    "line 2: root.queues: these queues mix percentages and weights.": {"root.b.capacity": "1w"},
    "line 2: root.queues: a queue is listed twice.": {"root.queues": "b,b"},
    'line 4: root.b.capacity: "25,0" is not a capacity.': {"root.b.capacity": "25,0"},
    'line 5: root.b.state: "paused" is not one of RUNNING, STOPPED.': {"root.b.state": "paused"},
    'Queue "root.b": min (25%) is above max (10%).': {"root.b.maximum-capacity": 10},
    'line 5: queue-mappings: "ann:b" is not a mapping.': {"queue-mappings": "ann:b"},
    'line 5: queue-mappings: Queue "defualt" does not exist. Did you mean': {"queue-mappings": "u:ann:defualt"},
    "line 5: yarn.scheduler.capacity.x: its ${...} references go past": {"x": "${yarn.scheduler.capacity.x}"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_mistake_is_refused_with_its_place(refusal, message):
    assert message in refusal(capacity(TWO | REFUSALS[message]))


@pytest.mark.parametrize(
    ("acl", "most", "is_exact"),
    [
        ("*", None, True),
        (" [user=* max_priority=4] ", 4, True),
        ("[user=ann,bo max_priority=3 default_priority=1]\n[group=ops max_priority=7]", 7, False),
        ("ann", None, False),
    ],
)
def test_the_highest_priority_in_the_acl_is_the_queues_maximum(load, acl, most, is_exact):
    file = load(capacity(TWO | {"root.b.acl_application_max_priority": acl, "root.b.default-application-priority": 5}))
    settings = tree(file)["root.b"].settings
    assert (settings.max_priority, settings.default_priority) == (most, min(most or 5, 5))
    assert (file.ignored == ()) == is_exact
