"""A store in an S3 bucket. boto3 finds the endpoint, region and credentials in AWS's usual variables and files."""

import io
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError, HTTPClientError, NoCredentialsError
from botocore.exceptions import ConnectionError as EndpointError

from clew.adapters.store.interface import CHUNK_BYTES, NotInStoreError, Store, StoredObject, StoreError, checked
from clew.core.errors import ClewError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_PART_BYTES = 16 * 2**20
"""An upload holds about one part in memory. S3 allows 10,000 parts, so an object may have 156 GiB."""
_DELETES_AT_ONCE = 1000
_CONFIG = Config(
    connect_timeout=2,
    read_timeout=15,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
    # Many servers other than Amazon's do not know the newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_TRANSFER = TransferConfig(multipart_threshold=_PART_BYTES, multipart_chunksize=_PART_BYTES, use_threads=False)


class S3Store(Store):
    def __init__(self, bucket: str, prefix: str) -> None:
        self.url = f"s3://{bucket}/{prefix}".rstrip("/")
        self._bucket, self._prefix = bucket, prefix + "/" if prefix else ""
        self._client: S3Client | None = None
        self._connecting = threading.Lock()

    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        name, body = self._name(key), _ChunkReader(chunks)
        try:
            with self._calling() as client:
                client.upload_fileobj(io.BufferedReader(body), self._bucket, name, Config=_TRANSFER)
        finally:
            if body.error:
                raise body.error

    def get(self, key: str, offset: int = 0, length: int | None = None) -> Generator[bytes, None, None]:
        name, last = self._name(key), "" if length is None else offset + max(length, 1) - 1
        with self._calling() as client:
            try:
                reply = client.get_object(Bucket=self._bucket, Key=name, Range=f"bytes={offset}-{last}")
            except ClientError as error:
                if _code(error) == "InvalidRange":
                    return
                if _code(error) == "NoSuchKey":
                    raise NotInStoreError(f"The store at {self.url} has no {key}.") from None
                raise
            with closing(reply["Body"]) as body:
                if length != 0:
                    yield from body.iter_chunks(CHUNK_BYTES)

    def size(self, key: str) -> int | None:
        name = self._name(key)
        with self._calling() as client:
            try:
                return client.head_object(Bucket=self._bucket, Key=name)["ContentLength"]
            except ClientError as error:
                if _code(error) != "404":
                    raise
            # A reply to HEAD does not say whether it is the object that is missing, or the bucket.
            client.head_bucket(Bucket=self._bucket)
        return None

    def list(self, folder: str) -> Iterator[StoredObject]:
        prefix = self._name(folder) + "/"
        with self._calling() as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix):
                for each in page.get("Contents", ()):
                    if not each["Key"].endswith("/"):
                        modified = int(each["LastModified"].timestamp() * 1e3)
                        yield StoredObject(each["Key"].removeprefix(self._prefix), each["Size"], modified)

    def delete(self, keys: Iterable[str]) -> None:
        names = map(self._name, keys)
        while batch := list(islice(names, _DELETES_AT_ONCE)):
            with self._calling() as client:
                reply = client.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": [{"Key": name} for name in batch], "Quiet": True}
                )
            if failures := reply.get("Errors"):
                raise self._failure(f"it answered {failures[0].get('Code')}")

    def _name(self, key: str) -> str:
        return self._prefix + checked(key)

    @contextmanager
    def _calling(self) -> Iterator["S3Client"]:
        """boto3's messages can hold an endpoint's password or an account's name, so none is passed on."""
        try:
            yield self._connect()
        except NoCredentialsError:
            raise self._failure("no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") from None
        except ClientError as error:
            code = _code(error)
            cause = "its bucket does not exist" if code in ("404", "NoSuchBucket") else f"it answered {code}"
            raise self._failure(cause) from None
        except (EndpointError, HTTPClientError) as error:
            raise self._failure(f"its endpoint does not answer ({type(error).__name__})") from None
        except ClewError:
            raise
        except Exception as error:  # Not only its own: expired credentials are a RuntimeError.
            advice = "Check its settings, and that its credentials are complete and have not expired"
            raise self._failure(f"boto3 raised {type(error).__name__}. {advice}") from None

    def _connect(self) -> "S3Client":
        """The client is made on first use, since looking for credentials may block."""
        with self._connecting:
            if self._client is None:
                session = boto3.Session()
                if session.get_credentials() is None:
                    raise NoCredentialsError
                try:
                    self._client = session.client("s3", config=_CONFIG)
                except ValueError:
                    raise self._failure("its endpoint is not a valid URL. Check AWS_ENDPOINT_URL") from None
            return self._client

    def _failure(self, cause: str) -> StoreError:
        return StoreError(f"The store at {self.url} cannot be used: {cause}.")


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")
        self.error: Exception | None = None
        """What the chunks raised. It is kept, because boto3 may wrap it or fail again as it cancels the upload."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or memoryview(next(self._chunks, b""))
        except Exception as error:
            self.error = error
            raise
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "an error")
