"""What a master has yet to hear of its containers. YARN tells each grant and each end once."""

from collections import Counter

from clew.adapters.yarn.rpc import asks, containers, convert, tokens
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.large_replies import filled
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.messages.records import Priority
from clew.core.containers.lifecycle import COMPLETE, STOPPING
from clew.core.containers.reports import ContainerReport
from clew.core.masters.reports import MasterChanges, Registration
from clew.core.values.steps import Steps


class News:
    def __init__(self, registration: Registration, told: int) -> None:
        """`told` is the position in the master's token, and 0 if it has the one that it began with."""
        self.position = registration.position
        self.granted = Counter({key: ask.granted for key, ask in registration.asks.items()})
        """By ask, the grants that the master knows of. More may be waiting for a later response."""
        self.inherited: list[ContainerReport] = []
        self._attempt_id, self._told = registration.attempt_id, told
        self._registered_with: set[str] = set()
        self._known: set[str] = set()
        self._warned: dict[str, None] = {}
        self._missed: list[ContainerReport] = []

    def learn(self, live: list[ContainerReport]) -> Steps[None]:
        """The containers that the master has as it registers."""
        for container in live:
            self._registered_with.add(container.container_id)
            if self._is_own(container):
                self._note(container)
            elif container.phase is not STOPPING:
                self._note(container)
                self.inherited.append(container)
            yield

    def recall(self, since_told: list[ContainerReport]) -> None:
        """Call it after `learn`, to find the ends that the master has missed."""
        ended = (each for each in since_told if each.container_id not in self._registered_with)
        self._missed += (each for each in ended if self._told or self._is_own(each))

    def tell(self, call: RpcCall, changes: MasterChanges) -> Steps[wire.AllocateResponse]:
        granted, ended, self._missed = [], self._missed, []
        for container in changes.containers:
            yield
            if container.container_id not in self._known:
                if not self._is_own(container):
                    continue
                # Even if it has already ended: it was counted against the ask, so the master must know to ask again.
                granted.append(container)
                self.granted[container.key] += 1
            self._note(container)
            if container.phase is COMPLETE:
                self._known.remove(container.container_id)
                ended.append(container)
        self.position = changes.position
        # Clients take up a new token whenever they are given one. This one says how much they have heard, so that a
        # later leader repeats no end: Spark would count each repeated failure against the job.
        token = None
        if ended or not self._told:
            self._told, token = changes.position, tokens.master_token(call.token, changes.position)
        response = wire.AllocateResponse(
            limit=convert.resource(changes.headroom), num_cluster_nodes=changes.nodes, am_rm_token=token
        )
        yield from add_grants(call, response.allocated_containers, response.nm_tokens, granted)
        yield from filled(response.completed_container_statuses, containers.status, ended)
        assert response.preempt is not None, "it reads as an empty message, and is sent only if something is added"
        yield from filled(response.preempt.strict_contract.container, _warning, list(self._warned))
        return response

    def _is_own(self, container: ContainerReport) -> bool:
        return container.attempt_id == self._attempt_id

    def _note(self, container: ContainerReport) -> None:
        self._known.add(container.container_id)
        if container.preempt_at:
            self._warned[container.container_id] = None
        else:
            self._warned.pop(container.container_id, None)


def add_grants(
    call: RpcCall, grants: list[wire.Container], node_tokens: list[wire.NMToken], granted: list[ContainerReport]
) -> Steps[None]:
    """With one token for each address at which the master must start them."""
    hosts = set()
    for container in granted:
        grants.append(granting := grant(call, container))
        if granting.node_id.host not in hosts:
            hosts.add(granting.node_id.host)
            node_tokens.append(wire.NMToken(node_id=granting.node_id, token=tokens.node_token(call.token)))
        yield


def grant(call: RpcCall, container: ContainerReport) -> wire.Container:
    return wire.Container(
        id=convert.container_id(container.container_id),
        node_id=call.node_address(container.host),
        node_http_address=call.web_address,
        resource=convert.resource(container.allocated_resource),
        priority=Priority(priority=container.priority),
        container_token=containers.token_of(container.container_id),
        allocation_request_id=asks.request_id(container.key),
        version=container.version,
    )


def _warning(container_id: str) -> wire.PreemptionContainer:
    return wire.PreemptionContainer(id=convert.container_id(container_id))
