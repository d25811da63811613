"""A container launch context, as a launch that an agent can run."""

from io import BytesIO
from urllib.parse import quote

from clew.adapters.yarn import credentials
from clew.adapters.yarn.credentials import Credentials, HadoopToken
from clew.adapters.yarn.launch_script import LocalResource, launch_of
from clew.adapters.yarn.rpc.frames import Frame, ProtocolError
from clew.adapters.yarn.rpc.messages import security
from clew.adapters.yarn.rpc.messages.containers import (
    ContainerLaunchContext,
    LocalResourceType,
    StringLocalResourceMap,
)
from clew.core.applications.spec import Launch
from clew.core.errors import InvalidRequestError


def launch_for(context: ContainerLaunchContext, port: int, *, master: bool) -> tuple[Launch, dict[str, str]]:
    setup = (credentials.master_setup if master else credentials.worker_setup)(read_credentials(context.tokens))
    return launch_of(
        list(context.command),
        {variable.key: variable.value for variable in context.environment},
        # Java sends a map in no set order, and a retry must be the same submission.
        [_local_resource(entry) for entry in sorted(context.local_resources, key=lambda entry: entry.key)],
        [*setup, f"export NM_PORT={port} NM_HTTP_PORT=0"],
    )


def read_credentials(data: bytes) -> Credentials:
    """Either version of the file. Whatever follows its end is padding."""
    version, rest = data[: len(credentials.MAGIC) + 1], data[len(credentials.MAGIC) + 1 :]
    try:
        if version == credentials.MAGIC + b"\0":
            return _from_counted(BytesIO(rest))
        if version == credentials.MAGIC + b"\1":
            return _from_message(Frame(rest).take(security.Credentials))
    except (EOFError, ProtocolError):
        pass
    if data:
        raise InvalidRequestError(
            "The launch context's tokens are not a credentials file. Make them with writeTokenStorageToStream."
        )
    return credentials.NONE


def _from_counted(source: BytesIO) -> Credentials:
    def take(size: int) -> bytes:
        if not 0 <= size <= len(source.getbuffer()) - source.tell():
            raise EOFError
        return source.read(size)

    def count() -> int:
        first = take(1)[0]
        return first if first < 128 else int.from_bytes(take(credentials.LONG_COUNT - first))

    def string() -> bytes:
        return take(count())

    tokens = {string(): HadoopToken(string(), string(), string(), string()) for _ in range(count())}
    return Credentials(tokens, {string(): string() for _ in range(count())})


def _from_message(stored: security.Credentials) -> Credentials:
    tokens = {entry.alias.encode(): entry.token for entry in stored.tokens}
    return Credentials(
        {key: HadoopToken(t.identifier, t.password, t.kind.encode(), t.service.encode()) for key, t in tokens.items()},
        {entry.alias.encode(): entry.secret for entry in stored.secrets},
    )


def _local_resource(entry: StringLocalResourceMap) -> LocalResource:
    url = entry.value.resource
    unpack = LocalResourceType(entry.value.type) is not LocalResourceType.FILE
    return LocalResource(entry.key, f"{url.scheme or 'file'}://{quote(url.file)}", unpack, entry.value.timestamp)
