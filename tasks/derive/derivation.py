"""What a computed table is: a pure function from tables to tables, with all that it depends on declared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

import pyarrow as pa

from ...schemas.declare import Table
from ..digest import digest_of
from ..options import Thresholds

# What one call of the function sees: whole runs of one date; all of one date; the variants of one model; some dates
# and those around them; or all dates. The inputs of the last two have a `run_date` column, as a window's outputs do.
Scope = Literal["run", "date", "model", "window", "history"]
Tables = dict[str, pa.Table]


class Narrowing(NamedTuple):
    """Of a large input, only the rows whose value in `column` is also in one of these earlier `inputs`."""

    column: str
    inputs: Sequence[str]


@dataclass(frozen=True)
class Derivation:
    """`function` is given the inputs in order; `thresholds=` if it has settings; and for a window or history, `dates=`.

    It is not called where all inputs are empty. It returns its one output, or its outputs by name.
    An output that no schema publishes only feeds others.
    """

    name: str
    scope: Scope
    inputs: Sequence[str]
    outputs: Sequence[Table]
    function: Callable[..., pa.Table | Mapping[str, pa.Table]]
    version: int = 1  # raise it when the rows change: they are then derived again from the stored facts
    settings: Sequence[str] = ()  # fields of `Thresholds`
    window_days: int = 0  # how far a window looks back
    later_days: int = 0  # and ahead
    narrowed: Mapping[str, Narrowing] = field(default_factory=dict)  # by input
    split_by: str | None = None  # a column whose values a window treats apart, so that workers can share its rows

    def own_settings(self, thresholds: Thresholds) -> dict[str, float]:
        return {name: getattr(thresholds, name) for name in self.settings}


def in_order(derivations: Iterable[Derivation]) -> list[Derivation]:
    """Each after those whose outputs it reads."""
    by_name = {derivation.name: derivation for derivation in derivations}
    makers = {table.name: derivation.name for derivation in by_name.values() for table in derivation.outputs}
    needs = {name: [makers[table] for table in own.inputs if table in makers] for name, own in by_name.items()}
    return [by_name[name] for name in TopologicalSorter(needs).static_order()]


def recipe_of(derivations: Iterable[Derivation], thresholds: Thresholds) -> str:
    """Changes whenever they could give other rows from the same inputs."""
    return digest_of(
        {
            own.name: (
                own.version,
                own.own_settings(thresholds),
                [(c.name, c.kind) for table in own.outputs for c in table.columns],
            )
            for own in derivations
        }
    )


def derive(derivations: Iterable[Derivation], inputs: Tables, thresholds: Thresholds, **extra: object) -> Tables:
    """The inputs, and all that the derivations make of them."""
    tables = dict(inputs)
    for own in derivations:
        # Only the declared settings reach it, so one that it forgot to declare cannot leave stale rows.
        settings = {"thresholds": Thresholds(**own.own_settings(thresholds))} if own.settings else {}  # type: ignore[arg-type]
        given, outputs = (
            [tables[name] for name in own.inputs],
            [t.dated if own.scope == "window" else t for t in own.outputs],
        )
        made = own.function(*given, **settings, **extra) if any(given) else {t.name: t.empty() for t in outputs}
        by_name = made if isinstance(made, Mapping) else {own.outputs[0].name: made}
        tables |= {table.name: table.conform(by_name[table.name]) for table in outputs}
    return tables
