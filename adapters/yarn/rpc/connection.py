"""One client's connection: the handshake, authentication, and then its calls, which may run concurrently."""

import asyncio
import logging
from contextlib import suppress

from google.protobuf.message import Message

from clew.adapters.connection_limits import PendingConnection
from clew.adapters.server import credentials
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.adapters.yarn.delegation_tokens import InvalidTokenError
from clew.adapters.yarn.rpc import digest_md5
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.frames import Frame, ProtocolError, framed, read_frame
from clew.adapters.yarn.rpc.java_exceptions import IPC_PACKAGE, YARN_PACKAGE, JavaError
from clew.adapters.yarn.rpc.large_replies import frame_in_steps
from clew.adapters.yarn.rpc.messages.security import ClewIdentifier
from clew.adapters.yarn.rpc.messages.transport import (
    IpcConnectionContext,
    RequestHeader,
    RpcErrorCode,
    RpcRequestHeader,
    RpcResponseHeader,
    RpcSasl,
    RpcStatus,
    SaslAuth,
    SaslState,
)
from clew.adapters.yarn.rpc.methods import MASTER_PROTOCOL, NODE_PROTOCOL, MethodTable
from clew.adapters.yarn.rpc.tokens import read_identifier
from clew.core.access.caller import Caller
from clew.core.errors import AttemptNotFoundError, AuthenticationError, ClewError, UnavailableError

log = logging.getLogger(__name__)

VERSION = 9
MAGIC, NO_SASL, SASL = b"hrpc", 0x00, 0xDF
CONTEXT_CALL, PING_CALL, SASL_CALL = -3, -4, -33
MAX_FRAME_BYTES = 4 * 2**20
MAX_UNAUTHENTICATED_FRAME_BYTES = 2**16
MAX_CONCURRENT_CALLS = 32
IDLE_TIMEOUT_SECONDS = 180
"""A client that is waiting for a reply pings every minute, so it is never idle for this long."""


class RpcConnection:
    def __init__(
        self,
        service: Service,
        methods: MethodTable,
        cluster_id: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        pending: PendingConnection,
    ) -> None:
        self._service, self._methods, self._cluster_id = service, methods, cluster_id
        self._reader, self._writer, self._pending = reader, writer, pending
        self._port: int = writer.get_extra_info("sockname")[1]
        self._simple_auth = service.server.settings.auth is Auth.SIMPLE
        self._header = RpcRequestHeader(call_id=-1, client_id=b"", retry_count=-1)
        self._claimed_user, self._token, self._reported_position = "", "", 0
        self._calls_in_progress: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        try:
            await self._handshake()
            while True:
                async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                    await self._start_next_call()
        except ClewError as error:
            unauthenticated = isinstance(error, AuthenticationError)
            code = RpcErrorCode.FATAL_UNAUTHORIZED if unauthenticated else RpcErrorCode.FATAL_INVALID_RPC_HEADER
            self._reply(self._header, JavaError(JavaError.of(error).java_class, error, code), RpcStatus.FATAL)
        except TimeoutError:
            # A normal close would wait for the client to read what is buffered.
            self._writer.transport.abort()
        except (OSError, asyncio.IncompleteReadError):
            pass
        finally:
            # Calls in progress are not cancelled. One that stopped halfway could leave a master unaware of its grants.
            self._writer.close()

    async def _handshake(self) -> None:
        preamble = await self._reader.readexactly(7)
        if not preamble.startswith(MAGIC + bytes([VERSION])) or preamble[6] not in (NO_SASL, SASL):
            raise ProtocolError(f"This port speaks version {VERSION} of Hadoop RPC. HTTP is at {self._url}.")
        if preamble[6] == SASL:
            await self._authenticate()
        self._claimed_user = (await self._expect(CONTEXT_CALL)).take(IpcConnectionContext).user_info.effective_user
        if self._token or self._simple_auth:
            self._pending.end()

    async def _authenticate(self) -> None:
        """Run the SASL exchange.

        SIMPLE is offered even if this server requires a token. The client's first call then fails with an error that
        says how to get one.
        """
        challenge = digest_md5.Challenge()
        by_token = SaslAuth(
            method="TOKEN", mechanism="DIGEST-MD5", protocol="", server_id=digest_md5.REALM, challenge=challenge.text
        )
        by_name = SaslAuth(method="SIMPLE", mechanism="", protocol="", server_id="", challenge=b"")
        await self._sasl_step(SaslState.NEGOTIATE)
        self._reply(self._header, RpcSasl(state=SaslState.NEGOTIATE, token=b"", auths=[by_token, by_name]))
        choice = await self._sasl_step(SaslState.INITIATE)
        if [auth.method for auth in choice.auths] == [by_name.method]:
            return
        answer = digest_md5.Response(challenge, choice.token)
        identifier = read_identifier(ClewIdentifier, answer.identifier)
        token = self._rebuild_token(identifier.name)
        if not answer.proves(token.encode()):
            raise InvalidTokenError
        self._token, self._reported_position = token, identifier.reported_position
        self._reply(self._header, RpcSasl(state=SaslState.SUCCESS, token=answer.server_proof(token.encode()), auths=[]))

    def _rebuild_token(self, name: str) -> str:
        """The client sends its token without the signature. Signing it again gives the password that it must prove."""
        keys, (prefix, _, subject) = self._service.server.keys, name.partition(".")
        if (key_id := prefix.rpartition("_")[2]) not in keys.ids:
            raise InvalidTokenError
        return credentials.token_for(keys, self._cluster_id, subject, key_id)

    async def _sasl_step(self, state: SaslState) -> RpcSasl:
        step = (await self._expect(SASL_CALL)).take(RpcSasl)
        if step.state != state:
            raise ProtocolError(f"Expected the SASL step {state.name}. Use Hadoop's own client.")
        return step

    async def _expect(self, call_id: int) -> Frame:
        frame = await self._read(MAX_UNAUTHENTICATED_FRAME_BYTES)
        if self._header.call_id != call_id:
            raise ProtocolError(f"Expected call id {call_id}, and got {self._header.call_id}. Use Hadoop's own client.")
        return frame

    async def _read(self, max_bytes: int) -> Frame:
        frame = await read_frame(self._reader, max_bytes)
        self._header = frame.take(RpcRequestHeader)
        return frame

    async def _start_next_call(self) -> None:
        await self._writer.drain()
        if len(self._calls_in_progress) >= MAX_CONCURRENT_CALLS:
            await asyncio.wait(self._calls_in_progress, return_when=asyncio.FIRST_COMPLETED)
        frame = await self._read(
            MAX_FRAME_BYTES if self._token or self._simple_auth else MAX_UNAUTHENTICATED_FRAME_BYTES
        )
        if self._header.call_id == PING_CALL:
            return
        if self._header.call_id < 0:
            raise ProtocolError(
                f"Call id {self._header.call_id} is valid only in the handshake. Use Hadoop's own client."
            )
        method_header = frame.take(RequestHeader)
        protocol = method_header.declaring_class_protocol_name
        method = self._methods.find(protocol, method_header.method_name)
        request = frame.take(method.request)

        async def answer(header: RpcRequestHeader) -> None:
            try:
                call = RpcCall(
                    self._service, self._identify(protocol), self._port, self._token, self._reported_position
                )
                reply = frame_in_steps(_response_header(header, RpcStatus.SUCCESS), await method.handler(call, request))
                self._write(await self._service.slicer.run(reply, call.caller.user))
            except ClewError as error:
                self._reply(header, _java_error(error, protocol), RpcStatus.ERROR)
            except Exception:
                log.exception("%s failed.", method_header.method_name)
                fault = JavaError(
                    f"{YARN_PACKAGE}YarnException", f"{method_header.method_name} failed. The server's log says why."
                )
                self._reply(header, fault, RpcStatus.ERROR)

        task = asyncio.create_task(answer(self._header))
        self._calls_in_progress.add(task)
        task.add_done_callback(self._calls_in_progress.discard)

    def _identify(self, protocol: str) -> Caller:
        """Runs for every call, so that a token stops working as soon as it is cancelled."""
        if self._token:
            try:
                return self._service.authenticate(self._token)
            except AuthenticationError as error:
                raise (AttemptNotFoundError if protocol == MASTER_PROTOCOL else InvalidTokenError)(str(error)) from None
        if not self._simple_auth:
            raise AuthenticationError(
                "This server needs a token, and the client has none for its address. Write one with `clew token create "
                "--user NAME --credentials FILE`, and set HADOOP_TOKEN_FILE_LOCATION to that file."
            )
        return credentials.claimed(self._claimed_user)

    @property
    def _url(self) -> str:
        return self._service.server.url

    def _reply(self, to: RpcRequestHeader, outcome: Message | JavaError, status: RpcStatus = RpcStatus.SUCCESS) -> None:
        header = _response_header(to, status)
        if isinstance(outcome, JavaError):
            header.exception_class_name, header.error_detail = outcome.java_class, outcome.code
            header.error_msg = str(outcome).encode(errors="replace").decode()
        self._write([framed(header) if isinstance(outcome, JavaError) else framed(header, outcome)])

    def _write(self, pieces: list[bytes]) -> None:
        # The event loop refuses a write once the client has gone.
        with suppress(RuntimeError):
            self._writer.writelines(pieces)


def _response_header(to: RpcRequestHeader, status: RpcStatus) -> RpcResponseHeader:
    return RpcResponseHeader(
        call_id=to.call_id % 2**32,
        status=status,
        server_ipc_version_num=VERSION,
        client_id=to.client_id,
        retry_count=to.retry_count,
    )


def _java_error(error: ClewError, protocol: str) -> JavaError:
    if isinstance(error, UnavailableError) and protocol == NODE_PROTOCOL:
        # A NodeManager's client has no standby to fail over to, so it retries only on this exception.
        return JavaError(f"{IPC_PACKAGE}RetriableException", error)
    return JavaError.of(error)
