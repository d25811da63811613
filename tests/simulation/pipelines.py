"""Pipelines, and jobs with a number of tasks per node, in the fault simulation."""

import asyncio
from collections import Counter

from clew import Resource, Submission
from clew.adapters.api_contract.requests import Submit

SHARE_OF_RUNS = 0.5
_KINDS = "after", "after", "after_failure", "after_any"
_LAYOUTS = {}, {"tasks": 3, "tasks_per_node": 1}, {"tasks": 3, "tasks_per_node": 2, "gang": True}


async def submit_pipeline(world, client, prefix, limits):
    """Each step depends on one or two earlier ones, which may or may not have ended when it is submitted."""
    random, steps = world.random, []
    for number in range(random.randint(2, 4)):
        await asyncio.sleep(random.choice([0, 0, 6]))
        fields = limits | random.choice(_LAYOUTS)
        for earlier in random.sample(steps, min(len(steps), random.randint(1, 2))):
            fields.setdefault(random.choice(_KINDS), []).append(earlier)
        name, command = f"{prefix} step {number}", ["task", random.uniform(0.1, 4), random.choice([0, 0, 0, 1])]
        step = Submission(name=name, queue="a", command=command, resource=Resource(1024, 1), attempts=2, **fields)
        steps.append(await client.send(Submit(step.spec(), request_id=name)))
        world.acknowledged[name] = steps[-1]


def check_live(cluster):
    for app in cluster.applications.values():
        assert not app.containers or _may_run(cluster, app), f"{app.id} started before its dependencies were met."
        if cap := app.spec.tasks_per_node:
            per_node = Counter(container.node for container in app.containers.values())
            assert max(per_node.values(), default=0) <= cap, f"{app.id} has too many tasks on a node."


def explains_outcome(cluster, app):
    """Whether a finished application was right never to run."""
    if _may_run(cluster, app):
        return False
    assert (app.state, app.launch_time) == ("KILLED", 0), f"{app.id} is {app.state}, and should never have run."
    return True


def _may_run(cluster, app):
    spec = app.spec
    return (
        cluster.applications.keys().isdisjoint((*spec.after, *spec.after_failure, *spec.after_any))
        and all(cluster.application(each).final_status == "SUCCEEDED" for each in spec.after)
        and all(cluster.application(each).final_status != "SUCCEEDED" for each in spec.after_failure)
    )
