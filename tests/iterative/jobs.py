"""Classes for the jobs that the tests ship to real clusters. The job's properties control them."""

import os
import time
from pathlib import Path

from clew.iterative import Interceptor, MasterComputable, WorkerComputable


class Gate(Interceptor):
    """With `gate.ID=3,5`, writes that container's pid at those iterations, and blocks until the test opens the gate."""

    def pre_iteration(self, context):
        if str(context.current_iteration) in context.props.get(f"gate.{context.container_id}", "").split(","):
            name = Path(context.props["gates"], f"{context.container_id}-{context.current_iteration}")
            name.with_suffix(".new").write_text(str(os.getpid()))
            name.with_suffix(".new").replace(name.with_suffix(".pid"))
            while not name.with_suffix(".go").exists():
                time.sleep(0.01)


class PrintResult(Interceptor):
    def post_application(self, context):
        print(f"{context.container_id} ends with {context.last_master_result}")


class Raise(Interceptor):
    def pre_iteration(self, context):
        if (context.current_iteration, str(context.container_id)) == (2, context.props["raise"]):
            raise ZeroDivisionError("on purpose")


class ReportContainer(WorkerComputable):
    def compute(self, context):
        time.sleep(float(context.props.get(f"sleep.{context.container_id}", 0)))
        return os.environ["CLEW_CONTAINER_ID"]


class ReportEnvironment(WorkerComputable):
    def compute(self, context):
        return (
            os.environ["COLOUR"],
            Path("note.txt").read_text(),
            context.app_id,
            [each.path for each in context.splits],
        )


class History(MasterComputable):
    def compute(self, context):
        return [*(context.last_master_result or []), dict(zip(context.worker_ids, context.worker_results, strict=True))]
