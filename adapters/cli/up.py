"""`clew up`."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from urllib.parse import urlsplit

from msgspec.structs import replace
from typer import Option

from clew.adapters.agent.settings import AgentSettings, CpuLimit
from clew.adapters.bootstrap.agent_runner import AgentRunner
from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.cli import daemon, options
from clew.adapters.cli.output import show_message
from clew.adapters.cli.serve import positive_size, seed, timeout
from clew.adapters.console.login_tickets import link
from clew.adapters.home import Home
from clew.adapters.server.settings import Auth, ServerSettings
from clew.core.values.units import parse_duration, parse_size


def up(
    host: daemon.Host = "127.0.0.1",
    port: daemon.Port = 8088,
    log: daemon.LogUrl = None,
    queues: daemon.Queues = None,
    format_level: daemon.FormatLevel = None,
    auth: daemon.AuthMode = Auth.TOKEN,
    key_file: daemon.KeyFile = None,
    node_timeout: daemon.NodeTimeout = "1m",
    master_timeout: daemon.MasterTimeout = "10m",
    max_applications: daemon.MaxApplications = 100_000,
    max_backlog: daemon.MaxBacklog = "256M",
    max_user_applications: daemon.MaxUserApplications = 50_000,
    max_user_backlog: daemon.MaxUserBacklog = "128M",
    upload_quota: daemon.UploadQuota = "4G",
    rpc_port: daemon.RpcPort = None,
    advertise: Annotated[str | None, Option(metavar="URL|HOST", help="Where others reach this machine.")] = None,
    tls_cert: daemon.TlsCert = None,
    tls_key: daemon.TlsKey = None,
    name: daemon.Name = None,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    gpus: options.Gpus = None,
    labels: daemon.Labels = None,
    rack: daemon.Rack = None,
    run_as: daemon.RunAs = None,
    work_dir: daemon.WorkDir = None,
    keep_output: daemon.KeepOutput = "7d",
    max_output: daemon.MaxOutput = "256M",
    cpu_limit: daemon.CpuLimitMode = CpuLimit.WEIGHT,
    max_processes: daemon.MaxProcesses = 8192,
    cgroup_parent: daemon.CgroupParent = None,
    stop_containers: Annotated[
        bool, Option("--stop-containers", help="Stop them on exit. Their tasks run again at the next start.")
    ] = False,
    log_format: daemon.Format = daemon.LogFormat.LOGFMT,
) -> None:
    """Run a server and an agent on this machine. Containers outlive it, and the next `clew up` takes them over."""
    daemon.settle_in(log_format)
    is_url = advertise is not None and "://" in advertise
    machine = AgentSettings(
        work_dir=work_dir or daemon.default_work_dir(name),
        name=name or socket.gethostname(),
        memory_mb=None if memory is None else parse_size(memory),
        vcores=vcores,
        gpus=gpus,
        labels=options.split(labels),
        rack=rack,
        advertise=None if is_url else advertise,
        run_as=run_as,
        keep_output_ms=parse_duration(keep_output),
        max_output_bytes=parse_size(max_output) << 20,
        cpu_limit=cpu_limit,
        max_processes=max_processes,
        cgroup_parent=cgroup_parent,
    )
    settings = ServerSettings(
        host=host,
        port=port,
        log=log,
        queues=seed(queues),
        format_level=format_level,
        auto_upgrade=log in (None, Home().log_url),
        auth=auth,
        key_file=key_file,
        node_timeout_ms=timeout(node_timeout),
        master_timeout_ms=timeout(master_timeout),
        max_applications=max_applications,
        max_backlog_mb=positive_size(max_backlog, "--max-backlog"),
        max_user_applications=max_user_applications,
        max_user_backlog_mb=positive_size(max_user_backlog, "--max-user-backlog"),
        upload_quota=positive_size(upload_quota, "--upload-quota"),
        rpc_port=rpc_port,
        advertise=advertise if is_url else None,
        tls_cert=tls_cert,
        tls_key=tls_key,
    )
    _run_both(ServerRunner(settings), machine, stop_containers)


def _run_both(server: ServerRunner, machine: AgentSettings, stop_containers: bool) -> None:
    """The agent stops first, so that it can still tell the server."""
    settled = threading.Event()
    with ThreadPoolExecutor(1, thread_name_prefix="server") as thread:
        serving = thread.submit(server.run, settled.set)
        serving.add_done_callback(lambda _: settled.set())
        try:
            daemon.stop_on_signals(server.stop)
            settled.wait()
            if not serving.done():
                machine = replace(machine, advertise=machine.advertise or urlsplit(server.url).hostname)
                node = AgentRunner(machine, server.home.read("url"), server.agent_token(machine.name or ""))
                daemon.stop_on_signals(node.stop)
                serving.add_done_callback(lambda _: node.stop())
                show_message(
                    f"Clew is up, with {node.description.capacity}. In another terminal: clew run -- echo hello"
                )
                print(f"Console: {link(server.url, server.token or '')}", flush=True)
                node.run(stop_containers_on_exit=stop_containers)
        finally:
            server.stop()
        serving.result()
