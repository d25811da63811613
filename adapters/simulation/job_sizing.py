"""Adapts recorded jobs to the simulated nodes, and finds those that could never run on them."""

from collections import Counter
from collections.abc import Iterator
from math import isqrt

from msgspec.structs import replace

from clew.adapters.simulation.jobs import RecordedJob
from clew.adapters.traces.swf_trace import APPLICATION_TYPE
from clew.core.applications.spec import Kind, Launch
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import DEFAULT_CONTAINER, MEMORY, Resource
from clew.core.values import limits

NO_COMMAND = Launch(("simulated",))


class JobFitter:
    def __init__(self, nodes: list[NodeDescription]) -> None:
        self.counts_memory = all(node.capacity.memory_mb for node in nodes)
        self.nodes = [replace(node, capacity=self._with_memory(node.capacity)) for node in nodes]
        self._names = {node.name for node in nodes}
        self._node_counts = Counter((node.capacity, frozenset(node.labels)) for node in self.nodes)

    def _with_memory(self, size: Resource) -> Resource:
        """If the nodes have no memory, make it proportional to vcores, so that it affects neither fit nor shares."""
        memory_mb = size.memory_mb if self.counts_memory else size.vcores * DEFAULT_CONTAINER.memory_mb
        return Resource.of(size.as_dict() | {MEMORY: max(memory_mb, 1)})

    def _fits_empty_cluster(self, size: Resource, labels: tuple[str, ...], together: int = 1) -> bool:
        """Whether `together` containers of this size could run at once, on idle nodes with these labels."""
        counts = self._node_counts.items()
        return (
            sum(
                count * size.count_that_fit(capacity)
                for (capacity, node_labels), count in counts
                if node_labels.issuperset(labels)
            )
            >= together
        )

    def fit(self, job: RecordedJob) -> RecordedJob | None:
        """Return the job as it should be submitted, or None if the nodes could never run it."""
        spec, durations = job.spec, job.durations
        workers = [
            each._replace(demand=replace(each.demand, resource=self._with_memory(each.demand.resource)))
            for each in job.workers
        ]
        if not all(self._fits_empty_cluster(each.demand.resource, each.demand.labels) for each in workers):
            return None
        if spec.kind is not Kind.UNMANAGED:
            shape = next(
                (each for each in self._shapes(job) if self._fits_empty_cluster(each[0], spec.labels, each[2])), None
            )
            if shape is None:
                return None
            size, tasks, together = shape
            durations = durations if tasks == len(durations) else [max(durations)] * tasks
            launch = Launch(spec.launch.command) if spec.launch.command else NO_COMMAND
            # Of an array, only the tasks that ran are simulated.
            spec = replace(spec, array=None, keep_going=spec.independent, tasks=tasks, gang=together > 1)
            spec = replace(spec, resource=size, launch=launch)
        spec = replace(spec, reservation_id=None)
        if spec.nodes or spec.avoid_nodes:
            spec = replace(spec, nodes=self._known(spec.nodes), avoid_nodes=self._known(spec.avoid_nodes))
        return replace(job, spec=spec, durations=durations, workers=workers)

    def _known(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name in self._names)

    def _shapes(self, job: RecordedJob) -> Iterator[tuple[Resource, int, int]]:
        """Yield ways to run the job, best first, as (size of a task, number of tasks, size of the gang)."""
        tasks = len(job.sizes)
        if len(set(job.sizes)) == 1 or job.spec.application_type != APPLICATION_TYPE:
            yield self._with_memory(job.sizes[0]), tasks, tasks if job.spec.gang else 1
        if job.spec.application_type == APPLICATION_TYPE:
            # An SWF job asks only for a number of processors, so it may be split evenly across any number of nodes.
            whole = Resource.total(job.sizes)
            small_divisors = [each for each in range(1, isqrt(whole.vcores) + 1) if whole.vcores % each == 0]
            for tasks in sorted({*small_divisors, *(whole.vcores // each for each in small_divisors)}):
                if tasks <= limits.MAX_GANG:
                    yield self._with_memory(Resource(-(-whole.memory_mb // tasks), whole.vcores // tasks)), tasks, tasks
