"""What a computed table is: a pure function from tables to tables, with all that it depends on declared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from ...schemas.declare import Table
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
    Each output is published, unless it `is_internal` and so only feeds others.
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
    reach: Mapping[str, int] = field(default_factory=dict)  # by input, where it looks back less far, and not ahead
    narrowed: Mapping[str, Narrowing] = field(default_factory=dict)  # by input
    split_by: str | None = None  # a column whose values a window treats apart, so that workers can share its rows

    @property
    def takes_dates(self) -> bool:
        return self.scope in ("window", "history")

    def settings_in(self, thresholds: Thresholds) -> dict[str, Any]:
        return {name: getattr(thresholds, name) for name in self.settings}


def derive(derivations: Iterable[Derivation], inputs: Tables, thresholds: Thresholds, **extra: object) -> Tables:
    """The inputs, and all that the derivations make of them."""
    tables = dict(inputs)
    for derivation in derivations:
        # Only the declared settings reach it, so one that it forgot to declare cannot leave stale rows.
        settings = {"thresholds": Thresholds(**derivation.settings_in(thresholds))} if derivation.settings else {}
        given = [tables[name] for name in derivation.inputs]
        outputs = [table.dated if derivation.scope == "window" else table for table in derivation.outputs]
        made = derivation.function(*given, **settings, **extra) if any(given) else {t.name: t.empty() for t in outputs}
        by_name = made if isinstance(made, Mapping) else {outputs[0].name: made}
        tables |= {table.name: table.conform(by_name[table.name]) for table in outputs}
    return tables
