from math import inf, nan

import pytest

from clew.core.access.acl import Acl
from clew.core.errors import QueueFileError
from clew.core.queues.config import (
    Bound,
    IfMissing,
    PlacementRule,
    PlanSettings,
    QueueConfig,
    QueueSettings,
    SharingConfig,
)
from clew.core.queues.validation import require_valid
from clew.core.resources import Resource

ROOT = QueueConfig("root", is_parent=True)


def tree(*queues):
    return SharingConfig(queues=(ROOT, *(QueueConfig(q) if isinstance(q, str) else q for q in queues)))


def leaf(**settings):
    return tree(QueueConfig("root.a", settings=QueueSettings(**settings)))


def rule(*args, **kwargs):
    return SharingConfig(placement=(PlacementRule(*args, **kwargs),))


@pytest.mark.parametrize(
    "config",
    [
        SharingConfig(),
        tree("root.données", "root.ann@lab", "root.no-limits"),
        tree(*(f"root.q{n}" for n in range(4999))),
        leaf(weight=0, max_apps=0, preempt_for_min_after_ms=0, plan=PlanSettings()),
        leaf(min=Bound(percents={"*": 90}), max=Bound({"vcores": 1})),
        leaf(min=Bound({"gpus": 1}, {"*": 90}), max=Bound(percents={"gpus": 10})),
        rule("{primary_group}.{user}", IfMissing.CREATE),
    ],
)
def test_a_usable_configuration_is_accepted(config):
    assert require_valid(config) is None


REFUSED = {
    'first queue must be "root"': SharingConfig(queues=()),
    "must be a parent": SharingConfig(queues=(QueueConfig("root"),)),
    'Queue "root.a": it is declared twice': tree("root.a", "root.a"),
    'Queue "a": its path must start with "root."': tree("a"),
    'parent "root.a" must be declared before': tree("root.a.b", QueueConfig("root.a", True)),
    '"root.a" is a leaf': tree("root.a", "root.a.b"),
    "stray dot": tree("root."),
    '"root.a\\x1b": a name may not hold': tree("root.a\x1b"),
    "at most 128 characters": tree("root." + "a" * 129),
    "at most 16 deep": tree(*(QueueConfig("root" + ".a" * n, True) for n in range(1, 18))),
    "5,001 queues, and the limit is 5,000": tree(*(f"root.q{n}" for n in range(5000))),
    "only a leaf can be reservable": tree(QueueConfig("root.a", True, QueueSettings(plan=PlanSettings()))),
    "Set parent = true": tree(QueueConfig("root.a", template=QueueSettings())),
    "template: weight is -1": tree(QueueConfig("root.a", True, template=QueueSettings(weight=-1))),
    'Queue "root.a": weight is nan': leaf(weight=nan),
    "weight is inf": leaf(weight=inf),
    "weight is 1e-300": leaf(weight=1e-300),
    "max is 101%": leaf(max=Bound(percents={"*": 101})),
    "gpus in min is nan%": leaf(min=Bound(percents={"gpus": nan})),
    "vcores in user_max is -1": leaf(user_max=Bound({"vcores": -1})),
    "not a resource type": leaf(max_container=Bound({"two words": 0})),
    'is called "memory_mb"': leaf(max=Bound({"memory": 1})),
    "takes only a percentage": leaf(max=Bound({"*": 1})),
    "both as an amount and as a percentage": leaf(max=Bound({"gpus": 1}, {"gpus": 1})),
    "min (2 GiB) is above max (1 GiB)": leaf(min=Bound({"memory_mb": 2048}), max=Bound({"memory_mb": 1024})),
    "min (50% of gpus) is above max (9%)": leaf(min=Bound(percents={"*": 50}), max=Bound(percents={"gpus": 9})),
    f"max_apps is {2**63}": leaf(max_apps=2**63),
    "max_master_share is 1.5": leaf(max_master_share=1.5),
    "max_lifetime is 0ms": leaf(max_lifetime_ms=0),
    "longer than max_lifetime": leaf(default_lifetime_ms=2, max_lifetime_ms=1),
    "1,001 names in submit": leaf(submit=Acl(users=tuple(map(str, range(1001))))),
    'administer has ""': leaf(administer=Acl(groups=("",))),
    "which is not in labels": leaf(labels=("ssd",), default_labels=("gpu",)),
    "reservable: window is 0ms": leaf(plan=PlanSettings(window_ms=0)),
    "no placement rule": SharingConfig(placement=()),
    'Placement rule 1: "{usr}" has an unknown placeholder': rule("{usr}"),
    '"a..b" cannot name a queue': rule("a..b"),
    '"root" is a parent': rule("root"),
    'under "root.users", which is not declared': rule("users.{user}", IfMissing.CREATE),
    'user_max_running_apps of "ann" is -1': SharingConfig(user_max_running_apps={"ann": -1}),
    "round_up_to has memory_mb = -1": SharingConfig(round_up_to=Resource(-1)),
    "preemption_grace is -1ms": SharingConfig(preemption_grace_ms=-1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unusable_configuration_is_refused_with_its_place_and_cause(message):
    with pytest.raises(QueueFileError) as raised:
        require_valid(REFUSED[message])
    assert message in str(raised.value)
