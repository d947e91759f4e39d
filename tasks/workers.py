"""What the pipeline asks of a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


class WorkerDied:
    """Stands for the value of a task that was running when its worker died. The task may be innocent."""


class Task(NamedTuple):
    call: Callable[..., Any]  # is given the values of `needs`
    needs: Sequence[str] = ()


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def require(self, paths: Iterable[str]) -> None:
        """Raises unless all workers see these local paths."""

    def map(
        self, task: Callable[[Item], Value], items: Iterable[Item | None]
    ) -> Iterator[tuple[Item, Value | WorkerDied]]:
        """Each item with its value, as they finish. An item is taken only when a worker is about to be free.

        `None` says that the next item depends on one that is running.
        """

    def compute(self, graph: Mapping[str, Task]) -> dict[str, Any]:
        """Each task's value, which may be a `WorkerDied`. The graph lists a task after those that it needs."""
