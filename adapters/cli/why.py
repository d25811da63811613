"""`clew why`."""

from clew.adapters.cli.options import App, At, Json, Log, Server, queries
from clew.adapters.cli.output import safe_lines, show_json


def why(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Say why an application waits, who has the room, and what would let it run. With --at, why it waited then."""
    with queries(server, log, at) as cluster:
        explanation = cluster.explain(app)
    if as_json:
        show_json(explanation)
    else:
        print(safe_lines("\n".join([explanation.summary, *(f"- {each.message}" for each in explanation.reasons)])))
