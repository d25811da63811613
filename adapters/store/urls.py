"""Open the store that a URL names."""

import re
from pathlib import Path

from clew.adapters.store.folder import FolderStore
from clew.adapters.store.interface import Store
from clew.core.errors import InvalidRequestError

_S3_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,62})((?:/\w[\w.=-]*)*)/?", re.ASCII)


def open_store(url: str, *, create: bool = False) -> Store:
    """Open `file:///PATH` or `s3://BUCKET[/PREFIX]`, without connecting. `create` makes a missing folder."""
    if url.startswith("file:///"):
        return FolderStore(Path(url.removeprefix("file://")), create=create)
    if parts := _S3_URL.fullmatch(url):
        try:
            from clew.adapters.store.s3 import S3Store
        except ModuleNotFoundError:
            raise InvalidRequestError("An S3 store needs boto3. Install it with: pip install 'clew[s3]'") from None
        return S3Store(parts[1], parts[2].lstrip("/"))
    # The URL is not repeated, since it may hold a password.
    raise InvalidRequestError(
        "--store takes file:///ABSOLUTE/PATH or s3://BUCKET/PREFIX, with no host, user, password or query. "
        "For S3, set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    )
