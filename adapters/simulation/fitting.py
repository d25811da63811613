"""Fits recorded jobs to the simulated nodes."""

from collections import Counter
from collections.abc import Iterator
from math import isqrt

from msgspec.structs import replace

from clew.adapters.simulation.jobs import Job
from clew.adapters.traces.swf_trace import APPLICATION_TYPE
from clew.core.applications.spec import Kind, Launch
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import DEFAULT_CONTAINER, MEMORY, Resource
from clew.core.values import limits

NO_COMMAND = Launch(("simulated",))


class Fitter:
    def __init__(self, nodes: list[NodeDescription]) -> None:
        self.counts_memory = all(node.capacity.memory_mb for node in nodes)
        self.nodes = [replace(node, capacity=self._sized(node.capacity)) for node in nodes]
        self._kinds = Counter((node.capacity, frozenset(node.labels)) for node in self.nodes)

    def _sized(self, size: Resource) -> Resource:
        """Where memory is left out, it goes with the cores. Then it never binds, and shares by either are the same."""
        memory_mb = size.memory_mb if self.counts_memory else size.vcores * DEFAULT_CONTAINER.memory_mb
        return Resource.of(size.as_dict() | {MEMORY: max(memory_mb, 1)})

    def _holds(self, size: Resource, labels: tuple[str, ...], together: int = 1) -> bool:
        """Whether the empty cluster has room."""
        kinds = self._kinds.items()
        return (
            sum(count * size.count_that_fit(room) for (room, has), count in kinds if has.issuperset(labels)) >= together
        )

    def fit(self, job: Job) -> Job | None:
        """The job as it is to be submitted. None if the nodes could never run it."""
        spec, durations = job.spec, job.durations
        workers = [
            each._replace(demand=replace(each.demand, resource=self._sized(each.demand.resource)))
            for each in job.workers
        ]
        if not all(self._holds(each.demand.resource, each.demand.labels) for each in workers):
            return None
        if spec.kind is not Kind.UNMANAGED:
            shape = next((each for each in self._shapes(job) if self._holds(each[0], spec.labels, each[2])), None)
            if shape is None:
                return None
            size, tasks, together = shape
            durations = durations if tasks == len(durations) else [max(durations)] * tasks
            launch = Launch(spec.launch.command) if spec.launch.command else NO_COMMAND
            spec = replace(spec, resource=size, tasks=tasks, gang=together > 1, launch=launch)
        # A job that was allowed to outrun its limit keeps all its work.
        limit = spec.time_limit_ms and max(spec.time_limit_ms, *durations)
        spec = replace(spec, time_limit_ms=limit, reservation_id=None)
        return replace(job, spec=spec, durations=durations, workers=workers)

    def _shapes(self, job: Job) -> Iterator[tuple[Resource, int, int]]:
        """Ways to run it, the best first: the size of a task, how many there are, and how many must run together."""
        tasks = len(job.sizes)
        if len(set(job.sizes)) == 1 or job.spec.application_type != APPLICATION_TYPE:
            yield self._sized(job.sizes[0]), tasks, tasks if job.spec.gang else 1
        if job.spec.application_type == APPLICATION_TYPE:
            # Such a job asks for processors, on however many nodes.
            whole = Resource.total(job.sizes)
            small = [each for each in range(1, isqrt(whole.vcores) + 1) if whole.vcores % each == 0]
            for tasks in sorted({*small, *(whole.vcores // each for each in small)}):
                if tasks <= limits.MAX_GANG:
                    yield self._sized(Resource(-(-whole.memory_mb // tasks), whole.vcores // tasks)), tasks, tasks
