"""What the pipeline asks of a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


class WorkerDied:
    """Stands for the value of a task that killed its worker, also when it ran alone."""


class Task(NamedTuple):
    call: Callable[..., Any]  # is given the values of `needs`
    needs: Sequence[str] = ()


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many workers the work should be split for."""

    def require(self, paths: Iterable[str]) -> None:
        """From now on, a task raises on a worker that cannot see these local paths."""

    def map(
        self, task: Callable[[Item], Value], items: Iterable[Item], skip: Callable[[Item], bool] = ...
    ) -> Iterator[tuple[Item, Value | WorkerDied]]:
        """Each item with its value, as they finish. An item is left out if `skip` comes to hold before it is done."""

    def compute(self, graph: Mapping[str, Task]) -> dict[str, Any]:
        """Each task's value, which may be a `WorkerDied`. The graph lists a task after those that it needs."""


class ThisProcess:
    """Runs each task here, for work that is not worth starting a cluster for."""

    count = 1

    def require(self, paths: Iterable[str]) -> None:
        """The process that listed the paths sees them."""

    def map(
        self, task: Callable[[Item], Value], items: Iterable[Item], skip: Callable[[Item], bool] = lambda item: False
    ) -> Iterator[tuple[Item, Value]]:
        return ((item, task(item)) for item in items if not skip(item))

    def compute(self, graph: Mapping[str, Task]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, (call, needs) in graph.items():
            values[key] = call(*(values[need] for need in needs))
        return values
