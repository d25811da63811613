"""Builds the responses to a master's `allocate` calls. YARN reports each grant and each completion exactly once."""

from collections import Counter

from clew.adapters.yarn.rpc import asks, containers, convert, tokens
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.large_replies import fill_in_steps
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.messages.records import Priority
from clew.core.containers.lifecycle import COMPLETE, STOPPING
from clew.core.containers.reports import ContainerReport
from clew.core.masters.reports import MasterChanges, Registration
from clew.core.values.steps import Steps


class ResponseBuilder:
    """Remembers which containers one master knows of, and turns changed containers into grants and completions."""

    def __init__(self, registration: Registration, reported_position: int) -> None:
        """`reported_position` comes from the master's token. It is 0 in the token with which the master started."""
        self.position = registration.position
        self.granted = Counter({key: ask.granted for key, ask in registration.asks.items()})
        """For each ask, how many grants the master knows of. More may be waiting for a later response."""
        self.inherited: list[ContainerReport] = []
        """Containers that earlier attempts left running."""
        self._attempt_id, self._reported_position = registration.attempt_id, reported_position
        self._live_at_registration: set[str] = set()
        self._known: set[str] = set()
        self._to_be_preempted: dict[str, None] = {}
        self._missed_completions: list[ContainerReport] = []

    def add_existing(self, live: list[ContainerReport]) -> Steps[None]:
        """Record the containers that are live when the master registers."""
        for container in live:
            self._live_at_registration.add(container.container_id)
            if self._is_own(container):
                self._track(container)
            elif container.phase is not STOPPING:
                self._track(container)
                self.inherited.append(container)
            yield

    def add_missed(self, changed_since_token: list[ContainerReport]) -> None:
        """Queue the completions that an earlier leader had not reported. Call this after `add_existing`."""
        ended = (each for each in changed_since_token if each.container_id not in self._live_at_registration)
        self._missed_completions += (each for each in ended if self._reported_position or self._is_own(each))

    def build(self, call: RpcCall, changes: MasterChanges) -> Steps[wire.AllocateResponse]:
        granted, ended, self._missed_completions = [], self._missed_completions, []
        for container in changes.containers:
            yield
            if container.container_id not in self._known:
                if not self._is_own(container):
                    continue
                # Report it even if it has ended: it counted against the ask, so the master must know to ask again.
                granted.append(container)
                self.granted[container.key] += 1
            self._track(container)
            if container.phase is COMPLETE:
                self._known.remove(container.container_id)
                ended.append(container)
        self.position = changes.position
        # Hadoop's client switches to any new token that it is sent. This one records how far completions have been
        # reported, so that a later leader repeats none. Spark would count each repeated failure against the job.
        token = None
        if ended or not self._reported_position:
            self._reported_position, token = changes.position, tokens.master_token(call.token, changes.position)
        response = wire.AllocateResponse(
            limit=convert.resource(changes.headroom), num_cluster_nodes=changes.nodes, am_rm_token=token
        )
        yield from add_grants(call, response.allocated_containers, response.nm_tokens, granted)
        yield from fill_in_steps(response.completed_container_statuses, containers.status, ended)
        # An unset field reads as an empty message, and is sent only if something is added to it.
        assert response.preempt is not None
        yield from fill_in_steps(
            response.preempt.strict_contract.container, _preemption_warning, list(self._to_be_preempted)
        )
        return response

    def _is_own(self, container: ContainerReport) -> bool:
        return container.attempt_id == self._attempt_id

    def _track(self, container: ContainerReport) -> None:
        self._known.add(container.container_id)
        if container.preempt_at:
            self._to_be_preempted[container.container_id] = None
        else:
            self._to_be_preempted.pop(container.container_id, None)


def add_grants(
    call: RpcCall, grants: list[wire.Container], node_tokens: list[wire.NMToken], granted: list[ContainerReport]
) -> Steps[None]:
    """Append the containers to `grants`, and one token to `node_tokens` for each address that the master must call."""
    addresses = set()
    for container in granted:
        grants.append(message := granted_container(call, container))
        if (address := (message.node_id.host, message.node_id.port)) not in addresses:
            addresses.add(address)
            node_tokens.append(wire.NMToken(node_id=message.node_id, token=tokens.node_token(call.token)))
        yield


def granted_container(call: RpcCall, container: ContainerReport) -> wire.Container:
    return wire.Container(
        id=convert.container_id(container.container_id),
        node_id=call.node_address(container.assigned_node),
        node_http_address=call.node_http_address(container.assigned_node),
        resource=convert.resource(container.allocated_resource),
        priority=Priority(priority=container.priority),
        container_token=containers.container_token(container.container_id),
        allocation_request_id=asks.request_id(container.key),
        version=container.version,
    )


def _preemption_warning(container_id: str) -> wire.PreemptionContainer:
    return wire.PreemptionContainer(id=convert.container_id(container_id))
