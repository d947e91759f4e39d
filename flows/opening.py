"""Opens a dataset that exists, for the commands that read one."""

from dataclasses import replace

from ..tasks.dataset.manifest import read_manifest
from ..tasks.options import Rules
from ..tasks.storage.backend import Access
from ..tasks.storage.location import locate, refuse_credentials
from ..tasks.storage.store import Store, open_store


def settings_of(config: str | None, s3_endpoint: str | None) -> tuple[Access, Rules]:
    access, rules = Access(), None
    refuse_credentials(s3_endpoint or "")
    if config:
        from .settings import load_fleet

        request = load_fleet(config).request("")
        access, rules = request.access, request.rules
    return replace(access, s3_endpoint=s3_endpoint or access.s3_endpoint), rules or Rules()


def existing_store(dataset: str, config: str | None, s3_endpoint: str | None) -> Store:
    store = open_store(locate(dataset), settings_of(config, s3_endpoint)[0])
    read_manifest(store)
    return store
