r"""The smallest job: each worker adds its numbers to the last total, and the master adds up what they give.

clew iterate --worker examples/iterative/sum.py:Worker --master examples/iterative/sum.py:Master \
    --input examples/iterative/data/numbers -c 10
"""

from clew.iterative import MasterComputable, MasterContext, WorkerComputable, WorkerContext


class Worker(WorkerComputable[int, int]):
    def compute(self, context: WorkerContext[int]) -> int:
        return (context.last_master_result or 0) + sum(int(line) for line in context.lines())


class Master(MasterComputable[int, int]):
    def compute(self, context: MasterContext[int, int]) -> int:
        total = sum(context.worker_results)
        if total > 1_000_000:
            context.halt()
        return total
