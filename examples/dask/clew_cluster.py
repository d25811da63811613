"""Dask workers as Clew jobs. dask-jobqueue writes a script with #SBATCH lines, and `clew run --script` reads them."""

from dask_jobqueue.slurm import SLURMCluster, SLURMJob


class ClewJob(SLURMJob):
    submit_command = "clew run --detach --tag dask --script"
    cancel_command = "clew app kill"
    job_id_regexp = r"(?P<job_id>application_\d+_\d+)"


class ClewCluster(SLURMCluster):
    job_cls = ClewJob
