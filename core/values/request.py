"""The base of every command and query. Each is one record, which every interface builds and hands to the same code."""

from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from clew.core.access.caller import USERS, Role

R = TypeVar("R")


class Request(Struct, Generic[R], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A command or a query whose reply has type R.

    A field is not sent while it has its default, so a request that uses nothing new still suits an older server.
    """

    roles: ClassVar[frozenset[Role]] = USERS
    """The kinds of caller that may send it at all."""
    changes_state: ClassVar[bool] = False
    """Whether it is a command. The refusal of a command is logged."""
    may_be_slow: ClassVar[bool] = False
    """Whether the reply can take so long that a client must not treat the wait as a server failure."""
