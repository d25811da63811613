"""`clew up`: runs a server and an agent in one process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from urllib.parse import urlsplit

from msgspec.structs import replace

from clew.adapters.agent.settings import AgentSettings
from clew.adapters.bootstrap.agent_runner import AgentRunner
from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.cli import daemon
from clew.adapters.cli.agent_options import AgentOptions, container_option
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.output import show_message
from clew.adapters.cli.server_options import ServerOptions, network_option
from clew.adapters.console.login_tickets import link
from clew.adapters.home import Home


@with_option_groups
def up(
    server_options: ServerOptions,
    agent_options: AgentOptions,
    advertise: Annotated[
        str | None,
        network_option(
            metavar="URL|HOST",
            help="How others reach this machine: the server's URL, or only the host of its containers.",
        ),
    ] = None,
    stop_containers: Annotated[
        bool,
        container_option("--stop-containers", help="Stop containers on exit. Their tasks run again at the next start."),
    ] = False,
    log_format: daemon.LogFormatOption = daemon.LogFormat.LOGFMT,
) -> None:
    """Run a one-machine cluster: a server and an agent. No option is needed.

    Containers keep running after it exits, and the next `clew up` takes them over.
    """
    daemon.set_up_process(log_format)
    url, host = (advertise, None) if advertise and "://" in advertise else (None, advertise)
    agent_settings = agent_options.settings(advertise=host, store=server_options.store)
    # No other server reads the home's own log, so its format level can be raised without `clew upgrade`.
    server_settings = server_options.settings(advertise=url, auto_upgrade=server_options.log in (None, Home().log_url))
    _run_both(ServerRunner(server_settings), agent_settings, stop_containers)


def _run_both(server: ServerRunner, settings: AgentSettings, stop_containers: bool) -> None:
    """The agent stops first, so that it can still report to the server."""
    ready_or_failed = threading.Event()
    with ThreadPoolExecutor(1, thread_name_prefix="server") as thread:
        serving = thread.submit(server.run, ready_or_failed.set)
        serving.add_done_callback(lambda _: ready_or_failed.set())
        try:
            daemon.stop_on_signals(server.stop)
            ready_or_failed.wait()
            if not serving.done():
                settings = replace(settings, advertise=settings.advertise or urlsplit(server.url).hostname)
                agent = AgentRunner(settings, server.home.read("url"), server.agent_token(settings.name or ""))
                daemon.stop_on_signals(agent.stop)
                serving.add_done_callback(lambda _: agent.stop())
                capacity = agent.description.capacity
                show_message(f"Clew is up, with {capacity}. In another terminal: clew run -- echo hello")
                print(f"Console: {link(server.url, server.token or '')}", flush=True)
                agent.run(stop_containers_on_exit=stop_containers)
        finally:
            server.stop()
        serving.result()
