"""`clew token`: creates, renews, cancels and lists tokens."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from clew.adapters.cli.options import Json, Server, duration, split
from clew.adapters.cli.output import Columns, local_time, show_list, show_message
from clew.adapters.client.client import Client
from clew.adapters.home import write_privately
from clew.adapters.yarn.credentials import MAGIC
from clew.core.access.reports import TokenReport
from clew.core.errors import ConflictError, InvalidRequestError

group = Typer()

Token = Annotated[str, Argument(help="A token, or its id.", show_default=False)]

_COLUMNS: Columns[TokenReport] = {
    "id": lambda token: token.token_id,
    "for": lambda token: f"agent:{token.grant.name}" if token.grant.agent else token.grant.name,
    "groups": lambda token: ",".join(token.grant.groups),
    "admin": lambda token: "yes" if token.grant.admin else None,
    "renewer": lambda token: token.grant.renewer,
    "issued": lambda token: local_time(token.issue_time),
    "expires": lambda token: local_time(token.expiry_time) or "never",
}


@group.command()
def create(
    user: Annotated[str | None, Option(metavar="NAME", help="Create it for this user.")] = None,
    groups: Annotated[
        list[str] | None, Option("--group", help="A group of the user. Repeat it, with the primary group first.")
    ] = None,
    admin: Annotated[bool, Option("--admin", help="Make the user an administrator.")] = False,
    agent: Annotated[str | None, Option(metavar="NAME", help="Create it for the agent of this node.")] = None,
    expires: Annotated[
        str | None,
        Option(metavar="DURATION", help="Its lifetime. By default 30d for a user, and unlimited for an agent."),
    ] = None,
    credentials: Annotated[
        Path | None, Option(metavar="FILE", help="Also write it to a file for Hadoop's HADOOP_TOKEN_FILE_LOCATION.")
    ] = None,
    server: Server = None,
) -> None:
    """Print a new token, to be used as CLEW_TOKEN. It cannot be shown again."""
    write_file = _hadoop_writer(credentials, user, server) if credentials else None
    with Client(server) as client:
        issued = client.create_token(
            user=user, agent=agent, groups=split(groups), admin=admin, life_ms=duration(expires)
        )
    print(issued.token)
    if write_file:
        write_file(issued.token)


def _hadoop_writer(path: Path, user: str | None, server: str | None) -> Callable[[str], None]:
    """A function that writes a token's credentials file. Checks come first, so that a failure wastes no token."""
    from clew.adapters.yarn.rpc.discovery import find_endpoints
    from clew.adapters.yarn.rpc.tokens import credentials_file

    if user is None:
        raise InvalidRequestError("A credentials file is for a user. Give --user NAME.")
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(MAGIC)):
        raise ConflictError(f"{path} is not a credentials file, and is left as it is. Name another.")
    servers = find_endpoints(server)
    return lambda token: write_privately(path, credentials_file(token, user, servers))


@group.command()
def renew(token: Token, server: Server = None) -> None:
    """Extend a token by its original lifetime, counted from now."""
    with Client(server) as client:
        expiry = client.renew_token(token)
    show_message(f"It lasts until {local_time(expiry)}." if expiry else "It never expires.")


@group.command()
def cancel(token: Token, server: Server = None) -> None:
    """Revoke a token immediately."""
    with Client(server) as client:
        client.cancel_token(token)


@group.command("list")
def list_(as_json: Json = False, server: Server = None) -> None:
    """List your valid tokens. An administrator sees everyone's."""
    with Client(server) as client:
        show_list(client.list_tokens(), _COLUMNS, as_json=as_json, empty="There are none. See `clew token create`.")
