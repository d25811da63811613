"""Maps Clew's errors to the Java exceptions that clients throw. The exception's class decides whether they retry."""

from clew.adapters.yarn.delegation_tokens import InvalidTokenError
from clew.adapters.yarn.rpc.frames import ProtocolError
from clew.adapters.yarn.rpc.messages.transport import RpcErrorCode
from clew.core import errors
from clew.core.errors import ClewError

YARN_PACKAGE = "org.apache.hadoop.yarn.exceptions."
IPC_PACKAGE = "org.apache.hadoop.ipc."
_SECURITY_PACKAGE = "org.apache.hadoop.security."

# Never send java.io.IOException itself: clients retry it for as long as they would wait for a server to restart.
_CLASSES: list[tuple[type[ClewError] | tuple[type[ClewError], ...], str]] = [
    (errors.ApplicationNotFoundError, f"{YARN_PACKAGE}ApplicationNotFoundException"),
    (errors.AttemptNotFoundError, f"{YARN_PACKAGE}ApplicationAttemptNotFoundException"),
    (errors.ContainerNotFoundError, f"{YARN_PACKAGE}ContainerNotFoundException"),
    (InvalidTokenError, f"{_SECURITY_PACKAGE}token.SecretManager$InvalidToken"),
    ((errors.AuthenticationError, errors.AccessDeniedError), f"{_SECURITY_PACKAGE}AccessControlException"),
    (errors.OverloadedError, f"{IPC_PACKAGE}RetriableException"),
    (errors.UnavailableError, f"{IPC_PACKAGE}StandbyException"),
    (ProtocolError, f"{IPC_PACKAGE}RpcServerException"),
    (ClewError, f"{YARN_PACKAGE}YarnException"),
]


class JavaError(ClewError):
    """An error that the client throws as the named Java class."""

    def __init__(self, java_class: str, message: object, code: RpcErrorCode = RpcErrorCode.ERROR_APPLICATION) -> None:
        super().__init__(message)
        self.java_class, self.code = java_class, code

    @staticmethod
    def of(error: ClewError) -> "JavaError":
        if isinstance(error, JavaError):
            return error
        return JavaError(next(name for kind, name in _CLASSES if isinstance(error, kind)), error)
