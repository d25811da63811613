"""`clew agent`: runs a node's agent."""

from typing import Annotated

from msgspec.structs import replace

from clew.adapters.bootstrap.agent_runner import AgentRunner
from clew.adapters.cli import daemon
from clew.adapters.cli.agent_options import AgentOptions, node_option
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.options import Server


@with_option_groups
def agent(
    options: AgentOptions,
    advertise: Annotated[
        str | None,
        node_option(metavar="HOST", help="The address at which other nodes reach this node's containers."),
    ] = None,
    rpc_port: Annotated[
        int | None,
        node_option(
            metavar="N",
            help="Relay Hadoop RPC from YARN's masters to the leader, on this port. "
            "It may be left out on the machine of a cluster's only server.",
        ),
    ] = None,
    store: Annotated[
        str | None,
        node_option(
            metavar="URL", help="The servers' store, as this node reaches it: file:///PATH or s3://BUCKET/PREFIX."
        ),
    ] = None,
    server: Server = None,
    log_format: daemon.LogFormatOption = daemon.LogFormat.LOGFMT,
) -> None:
    """Join this machine to a cluster as a node, and run containers on it. They keep running if the agent restarts.

    Set CLEW_TOKEN to a token from `clew token create --agent NAME`.
    """
    daemon.set_up_process(log_format)
    runner = AgentRunner(replace(options.settings(advertise=advertise, store=store), rpc_port=rpc_port or None), server)
    daemon.stop_on_signals(runner.stop)
    runner.run()
