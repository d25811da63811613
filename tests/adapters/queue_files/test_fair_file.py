import pytest

from clew.core.access.acl import NOBODY, Acl
from clew.core.errors import AccessDeniedError
from clew.core.queues.config import Order, SharingPolicy
from tests.adapters.queue_files.files import fair, placed, tree


def queue(body):
    return fair(f'<queue name="a">{body}</queue>')


def policy(rules, queues=""):
    return fair(f"{queues}<queuePlacementPolicy>{rules}</queuePlacementPolicy>")


def test_top_level_defaults_reach_declared_and_created_queues(load):
    queues = tree(
        load(
            fair("""
            <queue name="own"><maxRunningApps>2</maxRunningApps><maxAMShare>-1</maxAMShare></queue>
            <pool name="plain"/>
            <queue name="users" type="parent"><maxChildResources>10%</maxChildResources></queue>
            <queueMaxAppsDefault>7</queueMaxAppsDefault>
            <queueMaxAMShareDefault>0.2</queueMaxAMShareDefault>
            <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
            <defaultMinSharePreemptionTimeout>30</defaultMinSharePreemptionTimeout>""")
        )
    )
    created = queues.create("root.users.ann")

    for settings in (queues["root.plain"].settings, created.settings):
        assert (settings.max_running_apps, settings.max_master_share, settings.order) == (7, 0.2, Order.DRF)
        assert settings.preempt_for_min_after_ms == 30_000
    assert created.bounds.max == {"memory_mb": 10_000, "vcores": 100}
    assert (queues["root.own"].settings.max_running_apps, queues["root.own"].settings.max_master_share) == (2, 1)


def test_a_child_may_raise_the_container_size_that_it_inherits(load):
    size = "<maxContainerAllocation>vcores={}</maxContainerAllocation>".format
    queues = tree(load(queue(f'{size(2)}<queue name="small"/><queue name="big">{size(8)}</queue>')))

    assert queues["root.a.small"].max_container() == {"vcores": 2}
    assert queues["root.a.big"].max_container() == {"vcores": 8}


def test_user_limits_and_reservations(load):
    file = load(
        fair("""
        <queue name="a"><reservation/><aclListReservations> </aclListReservations></queue>
        <reservation-policy>org.example.NoOverCommitPolicy</reservation-policy>
        <user name="etl"><maxRunningApps>0</maxRunningApps></user>
        <userMaxAppsDefault>3</userMaxAppsDefault>""")
    )

    plan = tree(file)["root.a"].settings.plan
    assert (plan.policy, plan.view) == (SharingPolicy.NO_OVERCOMMIT, NOBODY)
    assert file.config.user_max_running_apps == {"*": 3, "etl": 0}


def test_an_acl_keeps_its_leading_space(load):
    assert tree(load(queue("<aclSubmitApps> ops</aclSubmitApps>")))["root.a"].settings.submit == Acl(groups=("ops",))


def test_a_minimum_above_the_maximum_raises_it(load):
    file = load(queue("<minResources>vcores=8</minResources><maxResources>vcores=2</maxResources>"))

    assert tree(file)["root.a"].bounds.max == {"vcores": 8}
    assert "raised to match" in file.ignored[0]


NOTES = {
    "<wieght>2</wieght>": 'wieght: It has no effect in root.a, on Hadoop or here. Did you mean "weight"?',
    "<weight>1</weight>\n<weight>2</weight>": "weight: It is set again on line 3, and the last value wins.",
    "<minMaps>2</minMaps>": "minMaps: This Hadoop 1 setting does nothing",
    "<maxResources>400 mb, 0 vcores</maxResources>": "maxResources: As on Hadoop, 0 vcores is a limit",
    "<schedulingPolicy>org.example.Mine</schedulingPolicy>": "schedulingPolicy: Clew cannot run a Java class",
    '<schedulingPolicy>fifo</schedulingPolicy><queue name="b"/>': "schedulingPolicy: A parent cannot use fifo",
    "<aclSubmitApps>ann</aclSubmitApps>": "aclSubmitApps: This keeps nobody out of root.a",
    "<aclAdministerApps>ann, bo</aclAdministerApps>": 'follows the first space is groups: "bo".',
    "<aclAdministerApps>\n  ann\n</aclAdministerApps>": 'follows the first space is groups: "ann".',
}


@pytest.mark.parametrize("body", NOTES)
def test_a_setting_that_does_not_do_what_it_seems_to_is_named(load, body):
    [note] = load(queue(body)).ignored

    assert note.startswith("line 2: ")
    assert NOTES[body] in note


def test_with_no_policy_each_user_gets_a_queue(load):
    file = load(fair('<queue name="team" type="parent"/>'))

    assert placed(file, "default", user="ann.lee") == "root.ann_dot_lee"
    assert placed(file, "new") == "root.new"
    assert placed(file, user="team") == "root.default"


def test_rules_are_tried_in_order(load):
    file = load(
        policy(
            """<rule name="specified" create="false"/>
            <rule name="nestedUserQueue"><rule name="primaryGroup" create="false"/></rule>
            <rule name="secondaryGroupExistingQueue"/>
            <rule name="reject"/>""",
            '<queue name="eng" type="parent"/><queue name="ops"/>',
        )
    )

    assert placed(file, "ops", groups=["eng"]) == "root.ops"
    assert placed(file, "missing", groups=["eng"]) == "root.eng.ann"
    assert placed(file, groups=["staff", "wheel", "ops"]) == "root.ops"
    with pytest.raises(AccessDeniedError, match="Placement rule 4 refuses"):
        placed(file, groups=["staff"])


REFUSALS = {
    queue("<weight>heavy</weight>"): 'line 2: weight: "heavy" is not a number',
    queue("<weight>-1</weight>"): 'Queue "root.a": weight is -1',
    queue('<reservation/><queue name="b"/>'): "line 2: reservation: only a leaf may have this",
    fair("<queue/>"): "line 2: queue: it has no name.",
    fair('<queue name="a.b"/>'): 'line 2: queue: "a.b" cannot name a queue',
    fair('<queue name="Root"/>\n<queue name="b"/>'): "line 3: queue: no queue may stand beside root.",
    fair("<defaultQueueSchedulingMode>fifo</defaultQueueSchedulingMode>"): "fifo cannot be the default",
    policy('<rule name="specified"/>'): "line 2: rule: the last rule may pass an application on.",
    policy('<rule name="user"/><rule name="default"/>'): 'line 2: rule: "user" always decides',
    policy('<rule name="usr"/>'): 'line 2: rule: "usr" is not one of specified, user,',
    policy('<rule name="nestedUserQueue"/>'): 'line 2: rule: "nestedUserQueue" must hold one rule',
}


@pytest.mark.parametrize("text", REFUSALS, ids=REFUSALS.values())
def test_a_mistake_is_refused_with_its_place(refusal, text):
    assert REFUSALS[text] in refusal(text)
