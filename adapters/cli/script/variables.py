"""The SLURM_ variables that a batch script reads."""

import os
import re
import shlex
from itertools import pairwise

from clew.adapters.cli.script.allocation import Allocation
from clew.adapters.client.submission import Submission
from clew.core.applications.task_indexes import parse_array

MENTION = re.compile(r"\bSLURMD?_[A-Z_]+")


def slurm_variables(submission: Submission, allocation: Allocation) -> dict[str, str]:
    """Each variable's value as a shell word, since some are known only in the container."""
    resource = allocation.resource
    several_jobs = submission.array or (submission.tasks > 1 and not submission.gang)
    job_id = "${CLEW_APPLICATION_ID}" + ("_${CLEW_TASK_INDEX}" if several_jobs else "")
    words: dict[str, object] = {
        "SLURM_JOB_ID SLURM_JOBID": job_id,
        "SLURM_JOB_NAME": shlex.quote(submission.name),
        "SLURM_SUBMIT_DIR": shlex.quote(os.getcwd()),
        "SLURMD_NODENAME": "$CLEW_NODE",
        "SLURM_RESTART_COUNT": "${CLEW_RESTART_COUNT:-0}",
        "SLURM_CPUS_PER_TASK": allocation.cpus_per_task,
        "SLURM_NTASKS SLURM_NPROCS": allocation.slurm_tasks,
        "SLURM_PROCID": "$CLEW_TASK_INDEX" if submission.gang else 0,
    }
    if not submission.gang:
        words |= {
            "SLURM_JOB_NODELIST SLURM_NODELIST": "$CLEW_NODE",
            "SLURM_JOB_NUM_NODES SLURM_NNODES": 1,
            "SLURM_NODEID SLURM_LOCALID": 0,
            "SLURM_NTASKS_PER_NODE": allocation.slurm_tasks,
            "SLURM_TASKS_PER_NODE": allocation.slurm_tasks or 1,
            "SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE": resource.vcores,
            "SLURM_MEM_PER_NODE": resource.memory_mb,
            "SLURM_GPUS_ON_NODE": resource.gpus or None,
        }
    elif allocation.tasks_per_node:
        words |= {
            "SLURM_JOB_NUM_NODES SLURM_NNODES": -(-submission.tasks // allocation.tasks_per_node),
            "SLURM_NODEID": "$NODE_RANK",
            "SLURM_LOCALID": "$LOCAL_RANK",
            "SLURM_NTASKS_PER_NODE": allocation.tasks_per_node,
        }
    if submission.array:
        words |= _of_array(submission.array)
    return {
        name: str(word)
        for names, word in words.items()
        for name in names.split()
        if word is not None and name not in submission.env
    }


def _of_array(array: str) -> dict[str, object]:
    indexes = sorted(index for part in parse_array(array).ranges for index in part)
    steps = {later - earlier for earlier, later in pairwise(indexes)}
    return {
        "SLURM_ARRAY_JOB_ID": "$CLEW_APPLICATION_ID",
        "SLURM_ARRAY_TASK_ID": "$CLEW_TASK_INDEX",
        "SLURM_ARRAY_TASK_COUNT": len(indexes),
        "SLURM_ARRAY_TASK_MIN": indexes[0],
        "SLURM_ARRAY_TASK_MAX": indexes[-1],
        "SLURM_ARRAY_TASK_STEP": steps.pop() if len(steps) == 1 else 1,
    }
