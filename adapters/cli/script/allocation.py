"""Turns sbatch's nodes, tasks, CPUs, GPUs and memory into the size of a container.

sbatch runs a script once, on the first node, however many tasks it asks for. So the container gets all that the job
would have on that node. In a gang, each copy of the script is instead one of Slurm's tasks, as under `srun`.
"""

import re
from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import NamedTuple

from clew.adapters.cli.script import values
from clew.adapters.cli.script.directives import Directives
from clew.adapters.client.submission import Submission
from clew.core.errors import InvalidRequestError
from clew.core.resources import DEFAULT_CONTAINER, GPUS, MEMORY, VCORES, Resource


class Allocation(NamedTuple):
    resource: Resource
    copies: int
    """For `Submission.tasks`."""
    tasks_per_node: int | None
    """For `Submission.tasks_per_node`."""
    slurm_tasks: int | None
    """How many of Slurm's tasks the job has room for. None if nothing gave a number."""
    cpus_per_task: int


def allocation(
    directives: Directives, submission: Submission, given: Mapping[str, int], given_tasks: int | None
) -> Allocation:
    """`given` and `given_tasks` are the amounts and the number of tasks that the command line set."""
    nodes = directives.take("nodes", values.node_count)
    ntasks = directives.take("ntasks", values.positive)
    per_node = directives.take("ntasks-per-node", values.positive)
    copies, tasks_per_node = submission.tasks, submission.tasks_per_node
    if submission.gang:
        if given_tasks is None:
            copies = ntasks or (nodes or 1) * (tasks_per_node or per_node or 1)
        tasks_per_node = tasks_per_node or per_node or (nodes and ceil(copies / nodes))
        ntasks, on_node, in_container = copies, tasks_per_node or 1, 1
        slurm_tasks: int | None = copies
    else:
        on_node = in_container = _tasks_on_first_node(nodes, ntasks, per_node)
        slurm_tasks = on_node if ntasks or per_node else None
        ntasks = ntasks or on_node * (nodes or 1)
        if ntasks > on_node or (nodes or 1) > 1:
            advice = f"To run a copy for each of its {ntasks:,} tasks, add --gang."
            cause = "nodes" if nodes and nodes > 1 else "ntasks"
            directives.remark(cause, f"is not honoured: the script runs once, with one node's share. {advice}")

    def share(of_node: int | None) -> int | None:
        return of_node and ceil(of_node * in_container / on_node)

    gpus_per_task, gpus_of_job, gpus_of_node = (
        directives.take(name, partial(_gpu_count, directives, name))
        for name in ("gpus-per-task", "gpus", "gpus-per-node")
    )
    gres = directives.take("gres", partial(_generic_gpus, directives))
    gpus = given.get(
        GPUS,
        (gpus_per_task or 0) * in_container
        or share(gpus_of_node or gres)
        or ceil((gpus_of_job or 0) * in_container / ntasks),
    )
    cpus_per_task, cpus_per_gpu = (directives.take(name, values.positive) for name in ("cpus-per-task", "cpus-per-gpu"))
    vcores = given.get(VCORES, (cpus_per_task or 0) * in_container or (cpus_per_gpu or 0) * gpus or in_container)
    of_node, per_cpu, per_gpu = amounts = [
        directives.take(name, values.memory) for name in ("mem", "mem-per-cpu", "mem-per-gpu")
    ]
    if MEMORY not in given and sum(map(bool, amounts)) > 1:
        raise InvalidRequestError("The script may give only one of --mem, --mem-per-cpu and --mem-per-gpu.")
    memory = share(of_node) or (per_cpu or 0) * vcores or (per_gpu or 0) * gpus or DEFAULT_CONTAINER.memory_mb
    resource = Resource.of({MEMORY: given.get(MEMORY, memory), VCORES: vcores, GPUS: gpus})
    return Allocation(resource, copies, tasks_per_node, slurm_tasks, max(vcores // in_container, 1))


def _tasks_on_first_node(nodes: int | None, ntasks: int | None, per_node: int | None) -> int:
    """With `--ntasks`, `--ntasks-per-node` is only a maximum."""
    if ntasks is None:
        return per_node or 1
    return min(ceil(ntasks / (nodes or 1)), per_node or ntasks)


def _gpu_count(directives: Directives, name: str, text: str) -> int:
    """Read `[TYPE:]COUNT`, or several with commas."""
    total = 0
    for part in text.split(","):
        kind, _, number = part.rpartition(":")
        total += values.count(number)
        if kind:
            directives.remark(name, f"is honoured without the type {kind}. To choose nodes by their GPUs, use --label.")
    return total


def _generic_gpus(directives: Directives, text: str) -> int:
    """The GPUs in a list of `NAME[:TYPE][:COUNT]`."""
    total = 0
    for part in text.split(","):
        name, _, rest = part.removeprefix("gres/").removeprefix("gres:").partition(":")
        if name == "gpu":
            only_type = re.fullmatch(r"[\w.-]*[a-zA-Z][\w.-]*", rest)
            total += _gpu_count(directives, "gres", f"{rest}:1" if only_type else rest or "1")
        elif name.lower() != "none":
            directives.remark("gres", f"is not honoured for {name}: only gpu has an equivalent.")
    return total
