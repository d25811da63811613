"""What must be true of every application's tasks. It is worked out from the log alone, and compared with reports."""

from clew.core.access.caller import CLEW
from clew.core.applications.reports import GetApplication
from clew.core.applications.task_reports import ListTasks
from clew.core.ids import application_of
from clew.core.queries.base import QueryContext
from clew.core.state.volatile import VolatileState


def indexes_of(spec):
    if spec.array is None:
        return list(range(spec.tasks))
    found = []
    for part in spec.array.split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        found += range(int(first), int(last or first) + 1, int(step or 1))
    return found


class TaskModel:
    """The tasks of one application that is not a gang."""

    def __init__(self, submitted):
        self.spec, self.id = submitted.spec, submitted.application_id
        omitted = int.from_bytes(submitted.omitted, "little")
        self.states = {index: "WAITING" for n, index in enumerate(indexes_of(self.spec)) if not omitted >> n & 1}
        self.independent = self.spec.array is not None or self.spec.keep_going
        self.containers, self.last, self.killed, self.live = {}, {}, set(), True

    def change(self, task, before, after):
        assert self.states[task] == before, f"Task {task} of {self.id} is {self.states[task]}, and becomes {after}."
        self.states[task] = after

    def see(self, event):
        match type(event).__name__:
            case "ContainerGranted":
                self.change(event.task, "WAITING", "RUNNING")
                self.containers[event.container_id], self.last[event.task] = event.task, event.container_id
                assert len(self.containers) <= (self.spec.max_parallel or len(self.states)), (
                    f"{self.id} passes its cap."
                )
            case "ContainerFinished":
                task = self.containers.pop(event.container_id)
                if self.live:
                    ending = "KILLED" if task in self.killed else "UNSETTLED" if event.exit_status else "SUCCEEDED"
                    self.change(task, "RUNNING", ending)
                elif not event.exit_status:
                    self.change(task, "KILLED", "SUCCEEDED")
            case "TaskRequeued":
                self.change(event.task, "UNSETTLED", "WAITING")
            case "TaskFailed":
                assert self.independent
                self.change(event.task, "UNSETTLED", "FAILED")
            case "TaskKilled":
                assert self.independent and event.task not in self.killed
                self.killed.add(event.task)
                if self.states[event.task] != "RUNNING":
                    self.change(event.task, "WAITING", "KILLED")
            case "ApplicationFinished":
                self.finish(event.state)

    def finish(self, state):
        found, self.live = set(self.states.values()), False
        if state == "FINISHED":
            assert found == {"SUCCEEDED"}, f"{self.id} succeeded with tasks that are {found}."
        elif state == "FAILED" and self.independent:
            assert "FAILED" in found and found <= {"SUCCEEDED", "FAILED", "KILLED"}, f"{self.id} failed too soon."
        ends = {"WAITING": "KILLED", "RUNNING": "KILLED", "UNSETTLED": "FAILED"}
        self.states = {task: ends.get(each, each) for task, each in self.states.items()}

    def check_reports(self, view):
        states = list(self.states.values())
        assert not self.live or {"WAITING", "RUNNING"} & set(states), f"{self.id} outlives its tasks."
        listed = ListTasks(self.id, limit=10_000).answer(view)
        expected = [(task, state, self.last.get(task)) for task, state in self.states.items()]
        assert [(each.task, each.state, each.container_id) for each in listed] == expected[:10_000]
        counts = GetApplication(self.id).answer(view).task_counts
        assert all(getattr(counts, name) == states.count(name.upper()) for name in counts.__struct_fields__)


def check_tasks(events, cluster):
    """No cap is passed, and no task runs twice at once, runs after its end, or ends twice. Returns the models."""
    models = {}
    for event in events:
        if type(event).__name__ == "ApplicationSubmitted" and event.spec.kind == "TASKS" and not event.spec.gang:
            models[event.application_id] = TaskModel(event)
        elif model := models.get(application_of(event.subject)):
            model.see(event)
    view = QueryContext(cluster, CLEW, cluster.time, VolatileState())
    for model in models.values():
        model.check_reports(view)
    return models
