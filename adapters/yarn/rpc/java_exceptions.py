"""The Java class that a client throws for each of Clew's errors. The class decides whether it tries again."""

from clew.adapters.yarn.delegation_tokens import InvalidTokenError
from clew.adapters.yarn.rpc.frames import ProtocolError
from clew.adapters.yarn.rpc.messages.transport import RpcErrorCode
from clew.core import errors
from clew.core.errors import ClewError

YARN = "org.apache.hadoop.yarn.exceptions."
IPC = "org.apache.hadoop.ipc."
_SECURITY = "org.apache.hadoop.security."

# Never java.io.IOException itself: clients retry that for as long as they would wait for a server to come back.
_CLASSES: list[tuple[type[ClewError] | tuple[type[ClewError], ...], str]] = [
    (errors.ApplicationNotFoundError, f"{YARN}ApplicationNotFoundException"),
    (errors.AttemptNotFoundError, f"{YARN}ApplicationAttemptNotFoundException"),
    (errors.ContainerNotFoundError, f"{YARN}ContainerNotFoundException"),
    (InvalidTokenError, f"{_SECURITY}token.SecretManager$InvalidToken"),
    ((errors.AuthenticationError, errors.AccessDeniedError), f"{_SECURITY}AccessControlException"),
    (errors.OverloadedError, f"{IPC}RetriableException"),
    (errors.UnavailableError, f"{IPC}StandbyException"),
    (ProtocolError, f"{IPC}RpcServerException"),
    (ClewError, f"{YARN}YarnException"),
]


class JavaError(ClewError):
    """A refusal for which YARN's protocols have a class of their own."""

    def __init__(self, java_class: str, message: object, code: RpcErrorCode = RpcErrorCode.ERROR_APPLICATION) -> None:
        super().__init__(message)
        self.java_class, self.code = java_class, code

    @staticmethod
    def of(error: ClewError) -> "JavaError":
        if isinstance(error, JavaError):
            return error
        return JavaError(next(name for kind, name in _CLASSES if isinstance(error, kind)), error)
