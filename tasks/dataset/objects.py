"""The bookkeeping's objects. Each is stored twice, under a name that is never used again."""

import uuid
from contextlib import suppress
from typing import Any

import msgspec
from isal import isal_zlib

from ..errors import NotFound, PipelineError
from ..extract.packs import OBJECTS
from ..readers.content import IsalError
from ..storage.store import Store
from .manifest import COPIES


def places_of(name: str) -> tuple[str, str]:
    return f"{OBJECTS}/{name}", f"{COPIES}/{name}"


def save_object(store: Store, kind: str, value: object) -> str:
    name, data = f"{kind}-{uuid.uuid4().hex[:16]}", isal_zlib.compress(msgspec.msgpack.encode(value), 1)
    for place in places_of(name):
        store.write(place, data)
    return name


def load_object(store: Store, name: str, shape: Any) -> Any:
    for place in places_of(name):
        if (data := sound_content(store, place)) is not None:
            return msgspec.msgpack.decode(data, type=shape)
    raise PipelineError(
        f"{store.location}/{places_of(name)[0]} is missing or damaged, with no sound copy: restore it from a backup"
    )


def sound_content(store: Store, place: str) -> bytes | None:
    with suppress(NotFound, IsalError):
        return isal_zlib.decompress(store.read(place))  # which checks its checksum
    return None
