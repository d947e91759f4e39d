"""One S3 bucket, through s3fs's client. Keys go to it as they are, past s3fs's globbing and caches."""

import errno
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import s3fs
from botocore.exceptions import ClientError, NoCredentialsError, ParamValidationError, ProfileNotFound
from fsspec.asyn import sync

from ..errors import Archived, Conflict, Forbidden, NotFound, StorageError, Unanswered
from .backend import Access, Listed, Result, with_retries

_CONNECTIONS = 64


@cache
def filesystem_for(access: Access) -> s3fs.S3FileSystem:
    filesystem = s3fs.S3FileSystem(
        endpoint_url=access.s3_endpoint,
        profile=access.s3_profile,
        s3_additional_kwargs={"RequestPayer": "requester"} if access.s3_requester_pays else {},
        use_listings_cache=False,
        skip_instance_cache=True,
        config_kwargs={
            "connect_timeout": access.timeout_seconds,
            "read_timeout": access.timeout_seconds,
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": _CONNECTIONS,
        },
    )
    filesystem.retries = 1  # The libraries' own retries would multiply with ours.
    filesystem.connect()
    return filesystem


class S3Backend:
    def __init__(self, bucket: str, access: Access) -> None:
        self._bucket = bucket
        self._access = access

    def resolve(self, path: str) -> str:
        return path

    def walk(self, path: str) -> Iterator[Listed | StorageError]:
        page: dict[str, Any] = {"Prefix": f"{path}/"[1:]}
        is_missing = bool(path)
        while True:
            answer = self._call(path, "list_objects_v2", **page)
            for item in answer.get("Contents", ()):
                is_missing = False
                if not item["Key"].endswith("/"):
                    yield _listed("/" + item["Key"], item["Size"], item)
            if not answer.get("IsTruncated"):
                break
            page["ContinuationToken"] = answer["NextContinuationToken"]
        if is_missing:
            yield self.stat(path)

    def stat(self, path: str) -> Listed:
        answer = self._call(path, "head_object", Key=path[1:])
        return _listed(path, answer["ContentLength"], answer)

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        span = {} if length is None else {"Range": f"bytes={start}-{start + length - 1}"}
        try:
            return self.read_tagged(path, **span)[0]
        except StorageError as error:
            if error.__cause__ and _refusal(error.__cause__)[1] == "InvalidRange":  # As a file does, past its end.
                return b""
            raise

    def read_tagged(self, path: str, **options: str) -> tuple[bytes, str]:
        """The content and its ETag."""

        async def drained(body: Any) -> bytes:
            async with body:
                return bytes(await body.read())

        def get(filesystem: s3fs.S3FileSystem) -> tuple[bytes, str]:
            answer = filesystem.call_s3("get_object", Bucket=self._bucket, Key=path[1:], **options)
            return sync(filesystem.loop, drained, answer["Body"]), answer["ETag"]

        return self._attempt(path, get)

    def write(self, path: str, data: bytes, **options: str) -> str:
        """One atomic put; returns the ETag."""
        return str(self._call(path, "put_object", Key=path[1:], Body=data, **options)["ETag"])

    def swap(self, path: str, data: bytes, expected: str | None) -> str:
        """Write only if the ETag is still `expected`, or, for None, if there is no object."""
        try:
            return self.write(path, data, **({"IfMatch": expected} if expected else {"IfNoneMatch": "*"}))
        except (Conflict, NotFound) as error:
            with suppress(NotFound):
                stored, tag = self.read_tagged(path)
                if stored == data:  # An attempt whose answer was lost had gone through.
                    return tag
            if expected is None:
                raise
            raise Conflict(f"s3://{self._bucket}{path}: another writer changed or removed it") from error

    def copy(self, source: str, path: str) -> None:
        self._call(source, "copy_object", Key=path[1:], CopySource={"Bucket": self._bucket, "Key": source[1:]})

    def delete(self, path: str) -> None:
        self._call(path, "delete_object", Key=path[1:])

    def close(self) -> None:
        """The process keeps its connections for the next batch."""

    def _call(self, path: str, method: str, **arguments: Any) -> Any:
        return self._attempt(path, lambda filesystem: filesystem.call_s3(method, Bucket=self._bucket, **arguments))

    def _attempt(self, path: str, call: Callable[[s3fs.S3FileSystem], Result]) -> Result:
        try:
            return with_retries(lambda: call(filesystem_for(self._access)), self._access.attempts, _is_transient)
        except Exception as error:  # botocore, aiohttp and s3fs each raise their own kinds
            raise _explained(f"s3://{self._bucket}{path}", error) from error


def _listed(path: str, size: int, answer: dict[str, Any]) -> Listed:
    return Listed(path, size, int(answer["LastModified"].timestamp()), f"{size}:{answer['ETag']}")


def _refusal(error: BaseException) -> tuple[int, str]:
    """The HTTP status and S3's error code, if the server answered."""
    cause = error if isinstance(error, ClientError) else error.__cause__
    if not isinstance(cause, ClientError):
        return 0, ""
    return cause.response["ResponseMetadata"]["HTTPStatusCode"], cause.response.get("Error", {}).get("Code", "")


def _is_transient(error: BaseException) -> bool:
    status, code = _refusal(error)
    if status:
        return status >= 500 or status in (408, 409, 429) or code == "RequestTimeout"
    terminal = NoCredentialsError | ProfileNotFound | ParamValidationError | ValueError
    return isinstance(error, Exception) and not isinstance(error, terminal)


def _explained(uri: str, error: Exception) -> StorageError:
    status, code = _refusal(error)
    if status == 404:
        return NotFound(f"{uri}: no such {'bucket' if code == 'NoSuchBucket' else 'object or prefix'}")
    if status == 412 or getattr(error, "errno", None) == errno.EEXIST:
        return Conflict(f"{uri}: another writer changed it")
    if code == "InvalidObjectState":
        return Archived("it is in an archive storage class such as Glacier: restore it, and the next run reads it")
    if status in (401, 403):
        return Forbidden(f"{uri}: access denied ({code}); check the AWS credentials, the bucket's policy and who pays")
    if isinstance(error, NoCredentialsError):
        return StorageError(f"{uri}: no AWS credentials found; set AWS_ACCESS_KEY_ID and its secret, or AWS_PROFILE")
    is_silence = not status and _is_transient(error)
    return (Unanswered if is_silence else StorageError)(f"{uri}: {str(error) or type(error).__name__}")
