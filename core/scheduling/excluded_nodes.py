"""Sentences about the nodes that are large enough for an ask, but are out of service or fail one of its filters."""

from collections.abc import Iterable, Iterator

from clew.core.applications.asks import Purpose
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.node_filters import NodeFilter
from clew.core.scheduling.reasons import MAX_NAMED, Reason, join, some_of
from clew.core.values.units import plural

_SEARCHED_FOR_THE_PAST = 200
"""With more nodes out of service than this, `audit` names none, or replaying a large outage would be slow."""
_CONDITIONS = {
    NodeState.UNHEALTHY: "unhealthy",
    NodeState.DECOMMISSIONING: "draining",
    NodeState.DECOMMISSIONED: "drained",
    NodeState.SHUTDOWN: "shut down",
}


def condition(node: Node) -> str:
    """Why a node is out of service, in a word or two."""
    return _CONDITIONS.get(node.state, node.state.lower())


def requirements(filters: Iterable[NodeFilter]) -> str:
    return join([each.requirement() for each in filters], "and")


def would_fit(candidate: Candidate) -> str:
    """A sentence that names the nodes out of service that could run it, if there are any."""
    nodes = _out_of_service(candidate)
    return f"It would fit on {_with_conditions(nodes)}." if nodes else ""


def would_have_fit(candidate: Candidate) -> str:
    """The same for `audit`, as the end of a sentence."""
    nodes = _out_of_service(candidate) if len(candidate.index.out_of_service()) <= _SEARCHED_FOR_THE_PAST else []
    return f". It would have fit on {_with_conditions(nodes)}" if nodes else ""


def filter_sentences(candidate: Candidate) -> str:
    """A sentence for each filter that alone rules out nodes that are in service and large enough."""
    return " ".join(
        f"It needs a node {node_filter.requirement()}, which rules out {some_of(names, 'node')}."
        for node_filter, names in _ruled_out(candidate).items()
        if names
    )


def details(candidate: Candidate) -> Iterator[Reason]:
    """Further reasons, which say what is wrong with such nodes and what to do about it."""
    for node_filter, names in _ruled_out(candidate).items():
        if reason := node_filter.detail(candidate.app, names):
            yield reason
    if nodes := _out_of_service(candidate)[:MAX_NAMED]:
        yield Reason("node_out_of_service", " ".join(map(_status, nodes)), nodes=tuple(node.name for node in nodes))


def _status(node: Node) -> str:
    drain = f'It was drained: "{node.drain_reason}".' if node.drain_reason else ""
    return " ".join(filter(None, (f"{node.name} is {node.state}.", drain, node.diagnostics, _remedy(node))))


def _remedy(node: Node) -> str:
    resume = f"`clew node resume {node.name}`"
    if node.state in (NodeState.LOST, NodeState.SHUTDOWN, NodeState.REBOOTED):
        return f"Start its agent, and run {resume}." if node.drained else "Start its agent."
    return f"To put it back in service, run {resume}." if node.drained else ""


def _with_conditions(nodes: list[Node]) -> str:
    named = [f"{node.name} ({condition(node)})" for node in nodes[:MAX_NAMED]]
    rest = [f"{plural(len(nodes) - MAX_NAMED, 'other node')} out of service"] if len(nodes) > MAX_NAMED else []
    return join(named + rest, "and")


def _out_of_service(candidate: Candidate) -> list[Node]:
    """The nodes that could take one of the ask's containers if they were in service and empty, in order of name."""
    if candidate.ask.purpose is Purpose.INCREASE:
        return []
    nodes = candidate.index.out_of_service()
    suitable = (node for node in nodes if candidate.size.fits_in(node.capacity) and candidate.accepts(node))
    return sorted(suitable, key=lambda node: node.name)


def _ruled_out(candidate: Candidate) -> dict[NodeFilter, list[str]]:
    """For each filter, the names of the large enough nodes that fail it and pass all the others."""
    found: dict[NodeFilter, list[str]] = {each: [] for each in candidate.filters}
    for node_class in candidate.index.classes() if found else ():
        if candidate.size.fits_in(node_class.sample.capacity):
            for node in node_class.nodes.values():
                failed = [each for each in candidate.filters if not each.accepts(node.description)]
                if len(failed) == 1:
                    found[failed[0]].append(node.name)
    return {each: sorted(names) for each, names in found.items()}
