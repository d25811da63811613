"""Sweeps in the fault simulation: one is submitted, some of its tasks are killed, and the failed ones are rerun."""

import asyncio

from clew import ExitStatus, Resource, Submission
from clew.adapters.api_contract.requests import Rerun, Submit
from clew.adapters.avro.event_codec import decode
from clew.core.applications.task_commands import KillTask
from tests.core.task_checks import check_tasks, indexes_of

SHARE_OF_RUNS = 0.4
_TASKS = {"array": "0-4"}, {"array": "11,1-9:3"}, {"tasks": 4, "keep_going": True}


def exit_code_of_trial(index):
    """What the command `trial SECONDS` exits with."""
    return int(index % 3 == 2)


async def run_sweep(world, client, prefix, limits):
    random, name = world.random, f"{prefix} sweep"
    await asyncio.sleep(random.uniform(0, 8))
    fields = limits | random.choice(_TASKS) | {"max_parallel": random.choice([None, 1, 2])}
    command = ["trial", random.uniform(0.1, 2)]
    spec = Submission(name=name, queue="b", command=command, resource=Resource(1024, 1), attempts=2, **fields).spec()
    app = world.acknowledged[name] = await client.send(Submit(spec, {"SECRET": name}, request_id=name))
    for task in random.sample(indexes_of(spec), random.randint(0, 2)):
        await asyncio.sleep(random.uniform(0, 3))
        await client.send(KillTask(app, task))
        world.killed.add((app, task))
    while world.log.truth.cluster.application(app).live:
        await asyncio.sleep(0.5)
    again = f"{prefix} rerun"
    world.acknowledged[again] = await client.send(Rerun(app, failed=True, request_id=again))


def name_of(app):
    """A rerun has its original's name, and an occurrence its schedule's, so each goes by its request id."""
    return app.request_id if app.rerun_of or app.schedule_id else app.name


def check_outcomes(world, apps):
    """Each task of a sweep ended once, as its own command did, and a rerun had exactly those that did not succeed."""
    sweeps, cluster = [app for app in apps if app.spec.independent], world.log.truth.cluster
    if not sweeps:
        return
    models = check_tasks([decode(value, at).event for at, value in enumerate(world.log.values, 1)], cluster)
    for app in sweeps:
        model = models[app.id]
        if app.rerun_of:
            before = models[app.rerun_of].states
            assert list(model.states) == [task for task in before if before[task] != "SUCCEEDED"], "A wrong rerun."
        for task, state in model.states.items():
            if state == "KILLED":
                assert (app.id, task) in world.killed, f"Nobody killed task {task} of {app.id}."
            elif state == "SUCCEEDED":
                assert model.last[task] in world.succeeded, f"Task {task} of {app.id} succeeded without running."
            elif not exit_code_of_trial(task):
                last = cluster.container(model.last[task])
                assert last.node_fault or last.exit_status == ExitStatus.ABORTED, f"{last.id} should not have failed."
