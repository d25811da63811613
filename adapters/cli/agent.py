"""`clew agent`."""

from typing import Annotated

from typer import Option

from clew.adapters.agent.settings import AgentSettings, CpuLimit
from clew.adapters.bootstrap.agent_runner import AgentRunner
from clew.adapters.cli import daemon, options
from clew.core.values.units import parse_duration, parse_size


def agent(
    server: options.Server = None,
    name: daemon.Name = None,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    gpus: options.Gpus = None,
    labels: daemon.Labels = None,
    rack: daemon.Rack = None,
    advertise: Annotated[str | None, Option(metavar="HOST", help="Where others reach this node's containers.")] = None,
    run_as: daemon.RunAs = None,
    work_dir: daemon.WorkDir = None,
    keep_output: daemon.KeepOutput = "7d",
    max_output: daemon.MaxOutput = "256M",
    cpu_limit: daemon.CpuLimitMode = CpuLimit.WEIGHT,
    max_processes: daemon.MaxProcesses = 8192,
    cgroup_parent: daemon.CgroupParent = None,
    rpc_port: Annotated[
        int | None, Option(metavar="N", help="The servers' RPC port, for YARN's masters. Not on a server's machine.")
    ] = None,
    log_format: daemon.Format = daemon.LogFormat.LOGFMT,
) -> None:
    """Offer this machine as a node. Memory, vcores and GPUs are detected. Containers outlive the agent."""
    daemon.settle_in(log_format)
    settings = AgentSettings(
        work_dir=work_dir or daemon.default_work_dir(name),
        name=name,
        memory_mb=None if memory is None else parse_size(memory),
        vcores=vcores,
        gpus=gpus,
        labels=options.split(labels),
        rack=rack,
        advertise=advertise,
        run_as=run_as,
        keep_output_ms=parse_duration(keep_output),
        max_output_bytes=parse_size(max_output) << 20,
        cpu_limit=cpu_limit,
        max_processes=max_processes,
        cgroup_parent=cgroup_parent,
    )
    node = AgentRunner(settings, server, rpc_port=rpc_port)
    daemon.stop_on_signals(node.stop)
    node.run()
