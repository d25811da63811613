"""The options of an agent, which `clew agent` and `clew up` share."""

import os
import socket
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from clew.adapters.agent.settings import AgentSettings, CpuLimit
from clew.adapters.cli.options import split
from clew.adapters.home import Home
from clew.core.values.units import parse_duration, parse_size

node_option = partial(Option, rich_help_panel="This node")
container_option = partial(Option, rich_help_panel="Containers")


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    name: Annotated[str | None, node_option("--name", help="The node's name. By default, the host name.")] = None
    memory: Annotated[
        str | None, node_option(metavar="SIZE", help="The memory to offer, such as 64G. By default, it is detected.")
    ] = None
    vcores: Annotated[
        int | None, node_option(metavar="N", help="The CPU cores to offer. By default, they are detected.")
    ] = None
    gpus: Annotated[int | None, node_option(metavar="N", help="The GPUs to offer. By default, they are detected.")] = (
        None
    )
    labels: Annotated[
        list[str] | None, node_option("--label", help="A label that jobs can require. May be repeated.")
    ] = None
    rack: Annotated[str | None, node_option("--rack", help="The node's rack, for masters that ask for locality.")] = (
        None
    )
    shuffle_port: Annotated[
        int | None,
        node_option(metavar="N", min=1, max=65535, help="Serve MapReduce's map output to its reducers on this port."),
    ] = None

    run_as: Annotated[
        str | None,
        container_option(
            metavar="USER", help="For a root agent: run containers as this account, not their submitters."
        ),
    ] = None
    work_dir: Annotated[
        Path | None, container_option(metavar="DIR", help="Where containers' files and output are kept.")
    ] = None
    keep_output: Annotated[
        str, container_option(metavar="DURATION", help="How long to keep a container's output after it ends.")
    ] = "7d"
    max_output: Annotated[
        str, container_option(metavar="SIZE", help="The most to keep of a container's stdout, and of its stderr.")
    ] = "256M"
    cache_size: Annotated[
        str, container_option(metavar="SIZE", help="The most to keep of shipped files, unpacked archives and images.")
    ] = "20G"
    cpu_limit: Annotated[
        CpuLimit,
        container_option(
            help="How vcores are enforced. weight shares busy CPUs in proportion to vcores. "
            "quota also caps each container at its vcores."
        ),
    ] = CpuLimit.WEIGHT
    max_processes: Annotated[
        int,
        container_option(metavar="N", min=0, help="The most processes and threads in one container. 0 means no limit."),
    ] = 8192
    cgroup_parent: Annotated[
        str | None,
        container_option(metavar="PATH", help="The cgroup to put containers under. By default, the agent's."),
    ] = None
    images: Annotated[bool, container_option(help="Take jobs with images, if `apptainer` is on PATH and works.")] = True

    def settings(self, *, advertise: str | None, store: str | None) -> AgentSettings:
        name = self.name or socket.gethostname()
        return AgentSettings(
            work_dir=self.work_dir or _default_work_dir(name),
            name=name,
            memory_mb=None if self.memory is None else parse_size(self.memory),
            vcores=self.vcores,
            gpus=self.gpus,
            labels=split(self.labels),
            rack=self.rack,
            advertise=advertise,
            run_as=self.run_as,
            keep_output_ms=parse_duration(self.keep_output),
            max_output_bytes=parse_size(self.max_output) << 20,
            cache_bytes=parse_size(self.cache_size) << 20,
            cpu_limit=self.cpu_limit,
            max_processes=self.max_processes,
            cgroup_parent=self.cgroup_parent,
            images=self.images,
            store=store,
            shuffle_port=self.shuffle_port,
        )


def _default_work_dir(name: str) -> Path:
    """A root agent runs containers as other accounts, which need search permission on the folders above theirs."""
    base = Home().path if os.geteuid() or os.environ.get("CLEW_HOME") else Path("/var/lib/clew")
    base.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.geteuid() == 0:
        base.chmod(base.stat().st_mode | 0o011)
    return base / "nodes" / name
