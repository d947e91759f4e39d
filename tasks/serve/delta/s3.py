"""Settings for `deltalake`'s own S3 client."""

import os
import re
from functools import cache
from typing import Any

from fsspec.asyn import sync

from ...errors import StorageError
from ...storage.s3 import filesystem_for
from ...storage.store import Store

_AWS_ENDPOINT = re.compile(r"^https://s3(\.[\w-]+)?(?=\.amazonaws\.com)")


def storage_options(store: Store) -> dict[str, str]:
    """The endpoint and the credentials that the dataset uses. Given them, the client looks for no others."""
    filesystem, access = filesystem_for(store.access), store.access
    try:
        region = _region(store)
        keys = sync(filesystem.loop, _current_keys, filesystem.session)
    except Exception as error:  # botocore, aiohttp and s3fs each raise their own kinds
        raise StorageError(f"{store.location}: {error}") from error
    endpoint = _AWS_ENDPOINT.sub(f"https://s3.{region}", filesystem.s3.meta.endpoint_url)
    options = {
        "aws_endpoint": endpoint,
        "aws_region": region,
        "aws_access_key_id": keys.access_key,
        "aws_secret_access_key": keys.secret_key,
        "aws_allow_http": str(endpoint.startswith("http:")).lower(),
        "aws_request_payer": str(bool(access.s3_requester_pays)).lower(),
        "timeout": f"{access.timeout_seconds:g}s",
        "connect_timeout": f"{access.timeout_seconds:g}s",
        "max_retries": str(access.attempts - 1),
    }
    if keys.token or "AWS_SESSION_TOKEN" in os.environ:  # The client would add the environment's to a profile's keys.
        options["aws_session_token"] = keys.token or ""
    return options


@cache
def _region(store: Store) -> str:
    """Unlike the dataset's client, this one follows no redirect to the bucket's region."""
    filesystem, place = filesystem_for(store.access), store.location
    answer = filesystem.call_s3("list_objects_v2", Bucket=place.server.host, Prefix=f"{place.path}/"[1:], MaxKeys=1)
    return str(answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or filesystem.s3.meta.region_name)


async def _current_keys(session: Any) -> Any:
    credentials = await session.get_credentials()
    return await credentials.get_frozen_credentials()
