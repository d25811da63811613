"""Wait for a job to reach a `jobs.Gate`, and open it."""

from pathlib import Path

from tests.processes import eventually

JOBS = Path(__file__).with_name("jobs.py")


class Gates:
    def __init__(self, folder):
        self.folder = folder

    def props(self, iterations_by_container):
        return {"gates": str(self.folder)} | {f"gate.{key}": at for key, at in iterations_by_container.items()}

    def reached(self, container, iteration):
        """The pid of the process that is held there."""
        eventually((path := self.folder / f"{container}-{iteration}.pid").exists)
        return int(path.read_text())

    def open(self, container, iteration):
        (self.folder / f"{container}-{iteration}.go").touch()
