from pathlib import Path

import pytest
from msgspec.structs import asdict

from clew.adapters.queue_files import toml_file
from clew.adapters.queue_files.load import load_queue_file
from clew.core.access.acl import EVERYONE, NOBODY, Acl
from clew.core.queues.config import Bound, Order, PlanSettings, QueueSettings, SharingPolicy
from clew.core.resources import Resource
from clew.core.values.units import DAY, HOUR, SECOND
from tests.adapters.queue_files.files import placed, tree

PROJECT = Path(__file__).parents[3]


def test_the_example_does_what_its_comments_say():
    file = load_queue_file(PROJECT / "examples/queues.toml")
    queues = tree(file)

    assert file.ignored == ()
    assert queues["root.prod"].bounds.min == Resource(40_000, 400)
    assert queues["root.research.vision"].bounds.max == {"memory_mb": 65536, "vcores": 32, "gpus": 4}
    assert placed(file, "prod") == "root.prod"
    assert placed(file, groups=["vision"]) == "root.research.vision"
    assert placed(file, groups=["sales"]) == "root.users.ann"
    assert queues.create("root.users.ann").bounds.max["memory_mb"] == 50_000


def test_every_setting_has_a_key(load):
    file = load("""
        [queues.a]
        weight = 2.5
        min = { memory = "10%", vcores = 2 }
        max = { gpus = 2, "*" = "50%" }
        user_max = "25%"
        max_container = { memory = 2048, fpga = 1 }
        order = "fair"
        max_running_apps = 0
        max_apps = 9
        stopped = true
        preemptable = false
        submit = { users = ["bo", "ann"], groups = ["ops"] }
        administer = "nobody"
        max_master_share = "25%"
        labels = ["ssd", "gpu"]
        default_labels = ["ssd"]
        default_priority = -3
        default_lifetime = "1h"
        max_lifetime = "1d"
        max_priority = 7
        default_time_limit = "1h"
        max_time_limit = "02:00:00"
        max_kill_grace = "30s"
        preempt_for_min_after = 0
        preempt_for_share_after = 90
        preempt_share_threshold = 0.8
        [queues.a.reservable]
        policy = "no_overcommit"
        window = "2h"
        user_peak = "50%"
        user_average = "20%"
        pack_late = true
        submit = "everyone"
        view = "nobody"
        administer = { users = ["*"] }
    """)

    settings = file.config.queues[1].settings
    assert settings == QueueSettings(
        weight=2.5,
        min=Bound({"vcores": 2}, {"memory_mb": 10}),
        max=Bound({"gpus": 2}, {"*": 50}),
        user_max=Bound({}, {"*": 25}),
        max_container=Bound({"memory_mb": 2048, "fpga": 1}),
        order=Order.FAIR,
        max_running_apps=0,
        max_apps=9,
        stopped=True,
        preemptable=False,
        submit=Acl(("ann", "bo"), ("ops",)),
        administer=NOBODY,
        max_master_share=0.25,
        labels=("gpu", "ssd"),
        default_labels=("ssd",),
        default_priority=-3,
        default_lifetime_ms=HOUR,
        max_lifetime_ms=DAY,
        max_priority=7,
        default_time_limit_ms=HOUR,
        max_time_limit_ms=2 * HOUR,
        max_kill_grace_ms=30 * SECOND,
        preempt_for_min_after_ms=0,
        preempt_for_share_after_ms=90 * SECOND,
        preempt_share_threshold=0.8,
        plan=PlanSettings(
            policy=SharingPolicy.NO_OVERCOMMIT,
            window_ms=2 * HOUR,
            user_peak_percent=50,
            user_average_percent=20,
            pack_late=True,
            submit=EVERYONE,
            view=NOBODY,
            administer=EVERYONE,
        ),
    )
    for record in (settings, settings.plan):
        assert [name for name, default in asdict(type(record)()).items() if getattr(record, name) == default] == []


def test_cluster_keys_stand_above_the_queues(load):
    config = load("""
        user_max_running_apps = { "*" = 5, etl = 50 }
        round_up_to = { memory = "512M" }
        preemption_grace = "1m"
    """).config

    assert config.user_max_running_apps == {"*": 5, "etl": 50}
    assert (config.round_up_to, config.preemption_grace_ms) == (Resource(512, 0), 60 * SECOND)


@pytest.mark.parametrize("header", ['"a.b"', "a.b", "root.a.b", '"root.a.b"'])
def test_a_path_may_be_quoted_or_nested_and_its_parents_are_implied(load, header):
    queues = tree(load(f"[queues.{header}]\nweight = 2"))

    assert queues.is_parent == {"root": True, "root.a": True, "root.a.b": False}
    assert queues["root.a.b"].settings.weight == 2


def test_a_child_may_come_before_its_parent(load):
    queues = tree(load('[queues."a.b"]\n[queues.c]\n[queues.a]\nweight = 4'))

    assert list(queues) == ["root", "root.a", "root.a.b", "root.c"]
    assert queues["root.a"].settings.weight == 4


REFUSALS = {
    "[queue.a]": '"queue" is not a key. Did you mean "queues"?',
    "[queues.a]\nwieght = 2": 'Queue "root.a": "wieght" is not a key. Did you mean "weight"?',
    "[queues.a]\nmaxx = { vcores = 2 }": 'Queue "root.a": "maxx" is not a key. Did you mean "max"?',
    '[queues.a]\nsubmitt = { users = ["x"] }': '"submitt" is not a key. Did you mean "submit"?',
    "[queues.a.main]\nwieght = 2": 'Queue "root.a.main": "wieght" is not a key. Did you mean "weight"?',
    "[queues.a.tempalte]\nweight = 2": '"tempalte" is not a key. Did you mean "template"?',
    '[queues.a]\nsubmit = { group = ["x"] }': 'submit: "group" is not a key. Did you mean "groups"?',
    "[queues.a]\nmax = { cpus = 2 }": 'max: "cpus" is not a resource type. Did you mean "vcores"?',
    "[queues.a]\nmax = { gpu = 2 }": 'max: "gpu" is not a resource type. Did you mean "gpus"?',
    "[queues.a]\npreemption_grace = 5": '"preemption_grace" is for the whole cluster. Move it above',
    "[queues.a.queues.b]": 'Write a child as [queues."parent.child"].',
    "[queues.a.max]\nweight = 2": "A queue named like a key needs its whole path in quotes",
    "[queues.a]\nmin = 40": 'Queue "root.a": min: give a percentage such as "40%", or amounts',
    '[queues.a]\nmax = { memory = "lots" }': 'Queue "root.a": max: memory: "lots" is not a size.',
    "[queues.a]\nweight = true": "weight: give a number, not true.",
    "[queues.a]\nweight = nan": 'Queue "root.a": weight is nan.',
    '[queues.a]\nmin = "60%"\nmax = "50%"': 'Queue "root.a": min (60%) is above max (50%).',
    "[queues.a]\nreservable = true\n[queues.a.b]": 'Queue "root.a": only a leaf can be reservable',
    '[queues.a]\n[queues."root.a"]': 'Queue "root.a" is declared twice.',
    '[queues."a..b"]': "look for a stray dot",
    '[placement]\nqueue = "a"': "with double brackets",
    "[[placement]]\nrefuse = false": "placement: rule 1: give either a queue or refuse = true.",
    '[queues.prod]\n[[placement]]\nqueue = "prd"': 'rule 1: Queue "prd" does not exist. Did you mean "root.prod"?',
}


@pytest.mark.parametrize("text", REFUSALS)
def test_a_mistake_is_refused_with_its_place_and_a_fix(refusal, text):
    assert REFUSALS[text] in refusal(text)


def test_the_manual_lists_every_key():
    manual = (PROJECT / "docs/operating/queue-files.md").read_text()
    keys = {*toml_file.QUEUE_KEYS, *toml_file.PLAN_KEYS, *toml_file.RULE_KEYS, *toml_file.CLUSTER_KEYS}

    assert {key for key in keys if f"`{key}`" not in manual} == set()
