"""`clew serve`: runs a server."""

import resource
from contextlib import suppress
from typing import Annotated

from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.cli import daemon
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.server_options import ServerOptions, network_option


@with_option_groups
def serve(
    options: ServerOptions,
    advertise: Annotated[
        str | None, network_option(metavar="URL", help="The URL at which clients, agents and other servers reach it.")
    ] = None,
    log_format: daemon.LogFormatOption = daemon.LogFormat.LOGFMT,
) -> None:
    """Run a server. If another server already leads the same log, this one is a standby, ready to take over.

    It keeps its key, its caches and an administrator's token in the folder that CLEW_HOME names.
    """
    daemon.set_up_process(log_format)
    # Each node keeps connections open, and most systems allow only 1,024 until a program asks for more.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = ServerRunner(options.settings(advertise=advertise))
    daemon.stop_on_signals(server.stop)
    server.run()
