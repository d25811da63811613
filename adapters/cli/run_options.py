"""The command to run and all its options, as `clew run` takes them."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, BadParameter, Option

from clew.adapters.cli import options
from clew.adapters.cli.checkpoint_options import CheckpointOptions
from clew.adapters.cli.dependency_options import DependencyOptions
from clew.adapters.cli.output import show_message
from clew.adapters.cli.placement_options import PlacementOptions
from clew.adapters.cli.results_options import ResultsOptions
from clew.adapters.cli.submission_options import (
    ApplicationType,
    SubmissionOptions,
    metadata_option,
    resource_option,
    scheduling_option,
)
from clew.adapters.cli.sweep_options import SweepOptions
from clew.adapters.client.submission import Submission
from clew.core.resources import GPUS, MEMORY, VCORES
from clew.core.values.units import parse_size

_tasks_option = partial(Option, rich_help_panel="Tasks or a master")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    command: Annotated[
        list[str] | None,
        Argument(
            metavar="-- COMMAND...",
            help="The program to run, and its arguments. With --script, the script's arguments.",
            show_default=False,
        ),
    ] = None
    script: Annotated[
        str | None,
        Option(metavar="FILE", help="Ship and run this script. Its #SBATCH lines set the options that you leave out."),
    ] = None
    shared: SubmissionOptions
    disk: Annotated[
        str | None, resource_option(metavar="SIZE", help="Stop a container whose folder grows past this size.")
    ] = None
    attempts: Annotated[
        int | None, scheduling_option("--attempts", help="How many times a task, or the master, may be tried.")
    ] = None
    lifetime: Annotated[
        str | None, scheduling_option(metavar="DURATION", help="Kill it this long after submission, waiting included.")
    ] = None
    tasks: Annotated[
        int | None,
        _tasks_option(
            "--tasks", "-n", help="How many copies to run, 1 by default. Each gets CLEW_TASK_INDEX and CLEW_TASK_COUNT."
        ),
    ] = None
    gang: Annotated[
        bool, _tasks_option("--gang", help="Start all tasks together or not at all, and give them task 0's address.")
    ] = False
    sweep: SweepOptions
    master: Annotated[
        bool, _tasks_option("--master", help="The command is an application master, which asks for its own containers.")
    ] = False
    keep_containers: Annotated[
        bool, _tasks_option("--keep-containers", help="If the master fails, keep its containers for its next attempt.")
    ] = False
    placement: PlacementOptions
    dependencies: DependencyOptions
    checkpoint: CheckpointOptions
    results: ResultsOptions
    name: Annotated[
        str, metadata_option("--name", help="The application's name. By default, the program's.", show_default=False)
    ] = ""
    application_type: ApplicationType = "YARN"

    def submission(self) -> Submission:
        """With a script, this also prints a note on each thing in it that is not honoured."""
        if self.script is None:
            if not self.command:
                raise BadParameter("Give a command after --, or a script with --script.")
            return self._from_command_line()
        from clew.adapters.cli.script.submission import with_script

        submission = self._from_command_line()
        sizes = {MEMORY: self.shared.memory, VCORES: self.shared.vcores, GPUS: self.shared.gpus}
        given = {name: submission.resource.as_dict().get(name, 0) for name, size in sizes.items() if size is not None}
        submission, notes = with_script(submission, self.script, given, self.tasks)
        for note in notes:
            show_message(note)
        return submission

    def _from_command_line(self) -> Submission:
        submission = self.shared.submission()
        for group in (self.results, self.dependencies, self.placement, self.sweep, self.checkpoint):
            submission = group.apply_to(submission)
        return replace(
            submission,
            command=self.command or (),
            name=self.name,
            disk_mb=None if self.disk is None else parse_size(self.disk),
            tasks=1 if self.tasks is None else self.tasks,
            gang=self.gang,
            master=self.master,
            keep_containers=self.keep_containers,
            attempts=self.attempts,
            lifetime_ms=options.duration(self.lifetime),
            application_type=self.application_type,
        )
