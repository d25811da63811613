"""`clew verify`: checks the log and the caches."""

import logging
import os
from typing import Annotated

from msgspec.structs import replace
from typer import Exit, Option

from clew.adapters.api_contract.history import Verification
from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import safe, show_json, show_message
from clew.adapters.home import Home
from clew.core.errors import InvalidRequestError
from clew.core.values.units import plural


def verify(
    head: Annotated[
        str | None,
        Option(
            "--head", metavar="HASH", help="A head hash printed earlier. Check that no event before it has changed."
        ),
    ] = None,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Rebuild this machine's caches, if the log is undamaged.")
    ] = False,
    every_decision: Annotated[
        bool, Option("--every-decision", help="Check the invariants after every decision. Slow on a large cluster.")
    ] = False,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Replay the whole log, and check its transitions, invariants, hash chain and caches. Prints the head hash.

    Unless a server is named, it reads this machine's log directly, so it works when the server will not start.
    """
    if log is None and server is None and (rebuild or not os.environ.get("CLEW_SERVER")):
        log = Home().last_log
    if rebuild and (server or at):
        raise InvalidRequestError("--rebuild reads the whole log itself. Leave out --server and --at.")
    # The result lists damaged caches, so their log warnings would be duplicates.
    logging.getLogger("clew.adapters.history").setLevel(logging.ERROR)
    with queries(server, log, at) as cluster:
        result = cluster.verify(head, every_decision=every_decision)
    if rebuild and log and all(problem.first is None for problem in result.problems):
        from clew.adapters.cli.offline_queries import replaying

        with replaying(log, None) as replay:
            replay.build_caches(afresh=True)
        result = replace(result, ok=True, problems=[])
        show_message("The caches are rebuilt. A server that is running here keeps its old ones until it restarts.")
    if as_json:
        show_json(result)
    else:
        _show(result)
    raise Exit(0 if result.ok else 1)


def _show(result: Verification) -> None:
    for problem in result.problems:
        positions = "" if problem.first is None else f"Positions {problem.first:,} to {problem.last:,} are in doubt. "
        show_message(safe(positions + problem.message))
    if any(problem.first is not None for problem in result.problems):
        show_message("`clew export --at POSITION` saves the log up to a position before the damage.")
    if not result.ok:
        return
    print(f"The log is sound: {plural(result.position, 'event')}, and {plural(result.caches, 'cache file')}.")
    if result.earlier_head_position is not None:
        print(f"Nothing up to position {result.earlier_head_position:,} has changed since it had the hash given.")
    if result.marked < result.position:
        print(f"No checksum in the log covers the last {plural(result.position - result.marked, 'event')} yet.")
    print(f"Head: {result.head}")
