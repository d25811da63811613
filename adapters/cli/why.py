"""`clew why`."""

from clew.adapters.cli.options import App, At, Json, Log, Server, queries
from clew.adapters.cli.output import safe_lines, show_json


def why(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Say why an application waits, what is short, and what would let it run. If it has ended, what it waited for."""
    with queries(server, log, at) as cluster:
        explanation = cluster.explain(cluster.resolve_application(app))
    if as_json:
        show_json(explanation)
    else:
        lines = [f"- {each.message}" for each in explanation.reasons + explanation.waits]
        print(safe_lines("\n".join([explanation.summary, *lines])))
