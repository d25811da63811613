"""Who gets in, and what becomes of a connection that breaks the protocol."""

import random
import socket
from contextlib import suppress

import pytest
from google.protobuf.descriptor import FieldDescriptor

from clew.adapters.yarn.rpc import convert, tokens
from clew.adapters.yarn.rpc.frames import framed
from clew.adapters.yarn.rpc.messages import transport
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.messages.transport import RpcErrorCode, RpcStatus
from tests.adapters.yarn.rpc import client
from tests.adapters.yarn.rpc.client import PLAIN, RemoteError, RpcClient, call_frame, context_frame, header
from tests.adapters.yarn.rpc.masters import start_master


def nodes_seen_by(connection):
    return connection.call("getClusterMetrics").cluster_metrics.num_node_managers


def test_a_claimed_name_is_not_enough(cluster, connect):
    stranger = connect(cluster.servers[0])
    stranger.socket.sendall(PLAIN + context_frame("root"))

    with pytest.raises(RemoteError, match="AccessControlException: This server needs a token"):
        nodes_seen_by(stranger)


@pytest.mark.parametrize("change", [{"password": b"guess"}, {"identifier": b"\xff\xff"}, {"identifier": b"z\x03a.b"}])
def test_a_forged_token_is_turned_away(cluster, connect, change):
    token, forger = tokens.user_token(cluster.servers[0].token, "root"), connect(cluster.servers[0])
    token.MergeFrom(type(token)(**change))

    with pytest.raises(RemoteError, match="InvalidToken"):
        forger.log_in(token)
    assert (forger.header.status, forger.header.error_detail) == (RpcStatus.FATAL, RpcErrorCode.FATAL_UNAUTHORIZED)
    assert forger.rest() == b""


def test_an_overheard_answer_is_no_use_on_another_connection(cluster, connect):
    honest, listener = connect(cluster.servers[0]), connect(cluster.servers[0])
    answer = client.digest_answer(honest.negotiate(), tokens.user_token(cluster.servers[0].token, "root"))
    honest.initiate(answer)
    listener.negotiate()

    with pytest.raises(RemoteError, match="InvalidToken"):
        listener.initiate(answer)
    assert nodes_seen_by(honest) == 2


def test_a_cancelled_token_stops_working_on_an_open_connection(cluster, connect):
    issued = cluster.client().create_token(user="bob")
    bob = connect(cluster.servers[0]).log_in(issued.token)
    assert nodes_seen_by(bob) == 2

    cluster.client().cancel_token(issued.token_id)

    with pytest.raises(RemoteError, match="InvalidToken: The token has expired or was cancelled"):
        nodes_seen_by(bob)


def test_each_kind_of_token_keeps_to_its_own_protocol(cluster, ann, connect):
    with pytest.raises(RemoteError, match="AccessControlException"):
        ann.call("registerApplicationMaster")
    with pytest.raises(RemoteError, match="AccessControlException"):
        start_master(cluster, ann, connect).wire.call("getNewApplication")


def test_what_is_not_served_fails_and_the_connection_goes_on(ann):
    with pytest.raises(RemoteError, match="RpcNoSuchMethodException: Clew does not support somethingNew"):
        ann.call("somethingNew")
    assert ann.header.error_detail == RpcErrorCode.ERROR_NO_SUCH_METHOD
    with pytest.raises(RemoteError, match="YARNFeatureNotEnabledException: Clew does not support resource profiles"):
        ann.call("getResourceProfiles")
    ann.socket.sendall(call_frame("refreshQueues", Empty(), protocol="ResourceManagerAdministrationProtocolPB"))
    with pytest.raises(RemoteError, match="RpcNoSuchProtocolException"):
        ann.receive()

    assert nodes_seen_by(ann) == 2


def test_many_calls_sent_at_once_among_pings_are_each_answered(ann):
    ann.socket.sendall(b"".join(framed(header(-4)) + call_frame("getNewApplication", Empty(), n) for n in range(100)))

    answered = [(ann.receive(), ann.header.call_id)[1] for _ in range(100)]

    assert sorted(answered) == list(range(100))


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "This port speaks version 9 of Hadoop RPC. HTTP is at http://127.0.0.1:"),
        (b"hrpc\x08\x00\x00", "This port speaks version 9"),
        (PLAIN + b"\xff\xff\xff\xff", "A frame is 4,294,967,295 bytes, and the limit is 65,536"),
        (PLAIN + context_frame() + (2**16 + 1).to_bytes(4), "the limit is 65,536"),
        (PLAIN + bytes(4), "lacks a well-formed RpcRequestHeader"),
        (PLAIN + call_frame("getClusterMetrics", Empty()), "Expected call id -3, and got 0"),
        (PLAIN + context_frame() * 2, "Call id -3 is valid only in the handshake"),
        (PLAIN + context_frame("ann").replace(b"ann", b"\xff\xfe\xfd"), "lacks a well-formed IpcConnectionContext"),
        (client.WITH_SASL + framed(header(-33), transport.RpcSasl(state=2)), "Expected the SASL step NEGOTIATE"),
    ],
)
def test_a_broken_frame_closes_that_connection_alone(cluster, ann, connect, sent, told):
    broken = connect(cluster.servers[0])
    broken.socket.sendall(sent)

    with pytest.raises(RemoteError, match=f"RpcServerException: .*{told}"):
        broken.receive()
    assert broken.rest() == b""
    assert nodes_seen_by(ann) == 2


def test_even_a_known_user_cannot_send_a_frame_of_any_size(ann):
    ann.socket.sendall((4 * 2**20 + 1).to_bytes(4))

    with pytest.raises(RemoteError, match="the limit is 4,194,304"):
        ann.receive()


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 1, 7])] = chance.choice([b"", chance.randbytes(1), b"\xff" * 10, b"\0"])
    return bytes(data)


def test_fuzzed_frames_never_trouble_the_server(cluster, ann):
    """The cluster's fixture also fails a test in which the server logs a traceback."""
    chance, server, endings = random.Random(8), cluster.servers[0], set()
    negotiate = framed(header(-33), transport.RpcSasl(state=1))
    answer = client.digest_answer(b'nonce="x"', tokens.user_token("clew_0.a.b", "ann"))
    initiate = framed(header(-33), transport.RpcSasl(state=2, token=answer))
    call = call_frame("getQueueInfo", client.SERVED[client.CLIENT_PROTOCOL]["getQueueInfo"].request(queue_name="root"))
    for _ in range(1000):
        opening, *frames = chance.choice([[PLAIN, context_frame(), call], [client.WITH_SASL, negotiate, initiate]])
        victim = chance.randrange(2)
        # Most keep a true length, or they would all be stopped at the same first check.
        content = mutated(frames[victim][4:], chance)
        frames[victim] = (
            len(content).to_bytes(4) + content if chance.random() < 0.8 else mutated(frames[victim], chance)
        )
        with RpcClient(server) as fuzzed:
            with suppress(OSError):
                fuzzed.socket.sendall(opening + b"".join(frames))
                fuzzed.socket.shutdown(socket.SHUT_WR)
            told = fuzzed.rest()
        endings |= {word for word in (b"well-formed", b"the limit", b"DIGEST-MD5's", b"InvalidToken") if word in told}

    assert len(endings) == 4
    assert nodes_seen_by(ann) == 2


def filled(message, chance, known):
    """Gives fields awkward values, and often real ids, so that a call gets past its first check."""
    if message.DESCRIPTOR.name in known and chance.random() < 0.8:
        message.CopyFrom(known[message.DESCRIPTOR.name])
        return message
    choices = {
        FieldDescriptor.CPPTYPE_INT32: [0, 1, 1, 2, 3, -1, 2**31 - 1, -(2**31)],
        FieldDescriptor.CPPTYPE_INT64: [0, 1, 64, 64, -1, 2**41, 2**63 - 1, -(2**63)],
        FieldDescriptor.CPPTYPE_FLOAT: [0.5, -1.0, float("nan"), float("inf")],
        FieldDescriptor.CPPTYPE_BOOL: [True, False],
        FieldDescriptor.CPPTYPE_STRING: ["", "*", "*", "0", "prod", "true", "/", "\0", "é☃", "memory-mb", "x" * 3000],
    }
    for field in (each for each in message.DESCRIPTOR.fields if chance.random() < 0.7):
        held = getattr(message, field.name)
        for _ in range(chance.randint(1, 2) if field.is_repeated else 1):
            if field.message_type:
                filled(held.add() if field.is_repeated else held, chance, known)
                continue
            value = chance.choice(choices[field.cpp_type])
            value = mutated(b"HDTS\0\0\0", chance) if field.type == FieldDescriptor.TYPE_BYTES else value
            held.append(value) if field.is_repeated else setattr(message, field.name, value)
    return message


def test_fuzzed_requests_are_answered_or_refused_and_never_fail(cluster, ann, connect):
    chance, master, outcomes = random.Random(8), start_master(cluster, ann, connect), set()
    (container,) = master.obtain(1)
    known = {"ContainerId": container.id, "ApplicationAttemptId": container.id.app_attempt_id}
    methods = [(protocol, name) for protocol, names in client.SERVED.items() for name in names]
    methods = [each for each in methods if each[1] not in ("forceKillApplication", "finishApplicationMaster")]
    for protocol, name in chance.choices(methods + [each for each in methods if each[1] == "allocate"] * 8, k=1500):
        fresh = name == "submitApplication" and ann.call("getNewApplication").application_id
        known["ApplicationId"] = fresh or convert.application_id(master.application_id)
        request = filled(client.SERVED[protocol][name].request(), chance, known)
        caller = ann if protocol == client.CLIENT_PROTOCOL else master.wire
        if name == "allocate":
            request.response_id = master.response_id
            del request.scheduling_requests[:]
        caller.socket.sendall(call_frame(name, request))
        try:
            caller.receive()
            master.response_id += name == "allocate"
            outcomes.add("answered")
        except RemoteError as error:
            assert "The server's log says why" not in str(error), cluster.servers[0].output
            outcomes.add("refused")

    assert outcomes == {"answered", "refused"}
