import pytest

from clew.adapters.yarn.rpc.frames import Frame
from clew.adapters.yarn.rpc.large_replies import frame_in_steps
from clew.adapters.yarn.rpc.messages.masters import AllocateResponse, PreemptionContainer
from clew.adapters.yarn.rpc.messages.records import ContainerId
from clew.adapters.yarn.rpc.messages.transport import RpcResponseHeader, RpcStatus
from clew.core.values.steps import run_to_completion


@pytest.mark.parametrize(("count", "pieces"), [(100, 2), (101, 4), (1_000, 12)])
def test_a_reply_that_is_encoded_in_pieces_decodes_as_one(count, pieces):
    header, reply = RpcResponseHeader(call_id=7, status=RpcStatus.SUCCESS), AllocateResponse(response_id=3)
    warned = (PreemptionContainer(id=ContainerId(id=number)) for number in range(count))
    reply.preempt.strict_contract.container.extend(warned)

    encoded = run_to_completion(frame_in_steps(header, reply))

    data = b"".join(encoded)
    frame = Frame(data[4:])
    assert (len(encoded), int.from_bytes(data[:4])) == (pieces, len(data) - 4)
    assert (frame.take(RpcResponseHeader), frame.take(AllocateResponse)) == (header, reply)
