"""`clew console`: prints a sign-in link."""

from clew.adapters.cli.options import Server
from clew.adapters.client.client import Client
from clew.adapters.console.login_tickets import link


def console(server: Server = None) -> None:
    """Print a link that signs you in to the web console. It works once, and does not contain your token."""
    with Client(server) as client:
        client.get_cluster_metrics()
        print(link(client.server, client.token or ""))
