"""Parses the credentials file in a launch context. `yarn.credentials` writes the same format."""

from clew.adapters.yarn import credentials
from clew.adapters.yarn.credentials import HadoopCredentials, HadoopToken
from clew.adapters.yarn.rpc.frames import Frame, ProtocolError
from clew.adapters.yarn.rpc.messages import security
from clew.adapters.yarn.writables import WritableReader
from clew.core.errors import InvalidRequestError


def read_credentials(data: bytes) -> HadoopCredentials:
    """Accepts both versions: 0 is Hadoop's Writable encoding, and 1 is protobuf. Trailing bytes are padding."""
    version, rest = data[: len(credentials.MAGIC) + 1], data[len(credentials.MAGIC) + 1 :]
    try:
        if version == credentials.MAGIC + b"\0":
            return _from_writable(WritableReader(rest))
        if version == credentials.MAGIC + b"\1":
            return _from_message(Frame(rest).take(security.Credentials))
    except (EOFError, ProtocolError):
        pass
    if data:
        raise InvalidRequestError(
            "The launch context's tokens are not a credentials file. Make them with writeTokenStorageToStream."
        )
    return credentials.NO_CREDENTIALS


def _from_writable(reader: WritableReader) -> HadoopCredentials:
    tokens = {reader.string(): HadoopToken.read(reader) for _ in range(reader.vint())}
    return HadoopCredentials(tokens, {reader.string(): reader.string() for _ in range(reader.vint())})


def _from_message(stored: security.Credentials) -> HadoopCredentials:
    tokens = {entry.alias.encode(): entry.token for entry in stored.tokens}
    return HadoopCredentials(
        {key: HadoopToken(t.identifier, t.password, t.kind.encode(), t.service.encode()) for key, t in tokens.items()},
        {entry.alias.encode(): entry.secret for entry in stored.secrets},
    )
