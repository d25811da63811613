"""What a master has yet to hear of its containers. YARN tells each grant and each end once."""

from collections.abc import Iterable

from clew.adapters.hadoop_rpc import asks, containers, tokens, values
from clew.adapters.hadoop_rpc.calls import Call
from clew.adapters.hadoop_rpc.messages import masters as wire
from clew.adapters.hadoop_rpc.messages.records import Priority
from clew.core.containers.lifecycle import COMPLETE, STOPPING
from clew.core.containers.reports import ContainerReport
from clew.core.masters.updates import Changed, Registration


class News:
    def __init__(self, registration: Registration, told: int, since_told: Changed) -> None:
        """`told` is the position in the master's token, and 0 if it has the one that it began with."""
        self.position, self.counts = registration.position, registration.asks
        self._attempt_id = registration.attempt_id
        live = {each.container_id: each for each in registration.containers}
        self.inherited = [each for each in live.values() if not self._is_own(each) and each.phase is not STOPPING]
        self._known = {each.container_id: each for each in (*filter(self._is_own, live.values()), *self.inherited)}
        ended = (each for each in since_told.containers if each.container_id not in live)
        self._missed = [each for each in ended if told or self._is_own(each)]
        self._told = told

    def tell(self, call: Call, changes: Changed) -> wire.AllocateResponse:
        granted, ended, self._missed = [], self._missed, []
        for container in changes.containers:
            if container.container_id not in self._known:
                if not self._is_own(container):
                    continue
                # Even if it has already ended: it was counted against the ask, so the master must know to ask again.
                granted.append(container)
            self._known[container.container_id] = container
            if container.phase is COMPLETE:
                ended.append(self._known.pop(container.container_id))
        self.position, self.counts = changes.position, changes.asks
        # Clients take up a new token whenever they are given one. This one says how much they have heard, so that a
        # later leader repeats no end: Spark would count each repeated failure against the job.
        token = None
        if ended or not self._told:
            self._told, token = changes.position, tokens.master_token(call.token, changes.position)
        return wire.AllocateResponse(
            allocated_containers=[grant(call, each) for each in granted],
            nm_tokens=node_tokens(call, granted),
            completed_container_statuses=[containers.status(each) for each in ended],
            limit=values.resource(changes.headroom),
            num_cluster_nodes=changes.nodes,
            preempt=self._warning(),
            am_rm_token=token,
        )

    def _is_own(self, container: ContainerReport) -> bool:
        return container.attempt_id == self._attempt_id

    def _warning(self) -> wire.PreemptionMessage | None:
        warned = [
            wire.PreemptionContainer(id=values.container_id(each.container_id))
            for each in self._known.values()
            if each.preempt_at
        ]
        return (
            wire.PreemptionMessage(strict_contract=wire.StrictPreemptionContract(container=warned)) if warned else None
        )


def grant(call: Call, container: ContainerReport) -> wire.Container:
    return wire.Container(
        id=values.container_id(container.container_id),
        node_id=call.node_address(container.host),
        node_http_address=call.web_address,
        resource=values.resource(container.allocated_resource),
        priority=Priority(priority=container.priority),
        container_token=containers.token_of(container.container_id),
        allocation_request_id=asks.request_id(container.key),
        version=container.version,
    )


def node_tokens(call: Call, granted: Iterable[ContainerReport]) -> list[wire.NMToken]:
    nodes = {node.host: node for each in granted for node in [call.node_address(each.host)]}
    return [wire.NMToken(node_id=node, token=tokens.node_token(call.token)) for node in nodes.values()]
