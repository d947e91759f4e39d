"""What the pipeline asks of any storage, and the settings for reaching it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import tenacity

from ..errors import StorageError

Result = TypeVar("Result")
_BACK_OFF = tenacity.wait_exponential(multiplier=0.25, max=10) + tenacity.wait_random(0, 0.25)


@dataclass(frozen=True)
class Access:
    """Never a secret: this travels to the workers. Each process finds its own credentials."""

    timeout_seconds: float = 30
    attempts: int = 4
    max_connections: int = 32
    s3_endpoint: str | None = None
    s3_profile: str | None = None
    s3_requester_pays: bool | None = None
    ssh_user: str | None = None
    ssh_key_file: str | None = None
    ssh_known_hosts: str | None = None
    ssh_config: str | None = None


class Listed(NamedTuple):
    path: str
    size: int
    modified: float  # seconds since 1970
    fingerprint: str  # changes whenever the file does


class Backend(Protocol):
    """One server. Every failure is a `StorageError` that names the path.

    It is `Unanswered` if the server is dead or frozen, as against a fault of that one file.
    """

    def resolve(self, path: str) -> str:
        """The path without links to folders, as `walk` names what is below it."""

    def walk(self, path: str) -> Iterator[Listed | StorageError]:
        """The file at `path` or all files below it. A folder that cannot be listed is yielded as its error."""

    def stat(self, path: str) -> Listed: ...

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes: ...

    def close(self) -> None: ...


def leads_back(folder: str, path: str, root: str) -> bool:
    """Whether `path`, which resolves to `folder`, is a link to a folder above itself or above the walk's root."""
    above = folder.rstrip("/") + "/"
    return path != root and (path.startswith(above) or root.startswith(above))


def with_retries(call: Callable[[], Result], attempts: int, is_transient: Callable[[BaseException], bool]) -> Result:
    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(attempts),
        wait=_BACK_OFF,
        retry=tenacity.retry_if_exception(is_transient),
        reraise=True,
    )
    return retrying(call)
