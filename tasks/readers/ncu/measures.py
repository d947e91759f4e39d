"""Turns a page's printed metrics into numbers in base units, and picks the headline ones."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..delimited import as_mask
from ..launches import distinct_rows
from ..numbers import Notation, notation_of
from .units import base_unit

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
# Each figure's base unit, and the names and labels that ncu's versions give it, best first.
HEADLINES: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "duration_ns": ("ns", ("gpu__time_duration.sum", "Duration", "gpu__time_duration.avg", "gpu__time_duration")),
    "compute_throughput_pct": (
        "%",
        (f"sm__throughput{_OF_PEAK}", "Compute (SM) Throughput", "Compute (SM) [%]", "SM [%]", "Compute Throughput"),
    ),
    "memory_throughput_pct": ("%", (f"gpu__compute_memory_throughput{_OF_PEAK}", "Memory Throughput", "Memory [%]")),
    "dram_throughput_pct": (
        "%",
        (f"gpu__dram_throughput{_OF_PEAK}", f"dram__throughput{_OF_PEAK}", "DRAM Throughput", "SOL DRAM", "SOL FB"),
    ),
    "dram_gbps": ("byte/s", ("dram__bytes.sum.per_second", "Memory Throughput")),
    "dram_read_bytes": ("byte", ("dram__bytes_read.sum", "dram__bytes_op_read.sum")),
    "dram_write_bytes": ("byte", ("dram__bytes_write.sum", "dram__bytes_op_write.sum")),
    "dram_bytes": ("byte", ("dram__bytes.sum",)),
    "l2_hit_rate_pct": ("%", ("lts__t_sector_hit_rate.pct", "L2 Hit Rate")),
    "achieved_occupancy_pct": ("%", ("sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy")),
    "theoretical_occupancy_pct": ("%", ("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy")),
    "registers_per_thread": ("register/thread", ("launch__registers_per_thread", "Registers Per Thread")),
}
_HEADLINE_NAMES = pa.array(sorted({name for _, names in HEADLINES.values() for name in names}))
# `(!) nan` marks a failed metric; `18 {3}` and `18 (5; 6; 7)` add a metric's instances to its value.
_DECORATED = r"^(?:\(!\) *)(.*)$|^([-+]?\d[^a-df-zA-DF-Z({]*?) *[({].*$"
_NO_VALUE = pa.array(["", "nan", "-nan", "-nan(ind)", "inf", "-inf", "n/a", "N/A", "no data"])


@dataclass(frozen=True)
class Measures:
    rows: pa.Table  # launch, section, metric, value, unit, text_value, min_value, max_value
    notation: Notation
    unreadable_lines: list[int]


def measure(metrics: pa.Table, earlier: Notation | None) -> Measures:
    units = metrics["unit"].combine_chunks().dictionary_encode(null_encoding="encode")
    bases = [base_unit(unit) for unit in units.dictionary.to_pylist()]
    unit = pa.array([name for name, _ in bases], pa.string()).take(units.indices)
    scale = np.array([scale for _, scale in bases])[units.indices.to_numpy()]
    printed = metrics["value"].combine_chunks().dictionary_encode()  # most values repeat from launch to launch
    distinct = pc.replace_substring_regex(pc.utf8_trim_whitespace(printed.dictionary), _DECORATED, r"\1\2")
    # ncu prints no count with three decimals, so there `1,234` and `1.234` are both thousands.
    is_count = (scale == 1) & as_mask(pc.is_in(unit, pa.array(["ns", "byte", "cycle", "inst", "sector", "thread"])))
    notation = notation_of(distinct, whole=[distinct.take(pc.unique(printed.indices.filter(is_count)))]).after(earlier)
    numbers = notation.floats(distinct)
    texts = pc.if_else(pc.or_(pc.is_valid(numbers), pc.is_in(distinct, _NO_VALUE)), None, distinct)
    text_value = texts.take(printed.indices)
    rows = metrics.select(["launch", "section", "metric"])
    columns = {"value": _scaled(numbers.take(printed.indices), scale), "unit": unit, "text_value": text_value}
    if metrics["minimum"].null_count < len(metrics):
        columns["min_value"] = _scaled(notation.floats(metrics["minimum"]), scale)
        columns["max_value"] = _scaled(notation.floats(metrics["maximum"]), scale)
    for name, values in columns.items():
        rows = rows.append_column(name, values)
    is_garbled = pc.and_(pc.is_valid(unit), pc.match_substring_regex(texts, r"^[-+]?\d").take(printed.indices))
    return Measures(rows, notation, pc.unique(metrics["line"].filter(is_garbled)).to_pylist())


def _scaled(numbers: pa.Array, scale: NDArray[np.float64]) -> pa.Array:
    """Without the error that a binary product has: 4.61 us is 4,610 ns, not 4,610.000000000001."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = numbers.to_numpy(zero_copy_only=False) * scale
        whole = np.rint(values)
        values = np.where(np.abs(values - whole) <= np.abs(values) * 1e-15, whole, values)
    return pa.array(values, mask=~np.isfinite(values))


def headline_rows(rows: pa.Table) -> pa.Table:
    """What `Headlines` needs of a page's measures."""
    kept = rows.drop_columns(["section", "text_value"]).filter(pc.is_in(rows["metric"], _HEADLINE_NAMES))
    for name in ("metric", "unit"):
        kept = kept.drop_columns(name).append_column(name, kept[name].dictionary_encode())
    return kept


class Headlines:
    """Looks up a figure for every launch; NaN where it was not measured."""

    def __init__(self, rows: pa.Table, launch_count: int) -> None:
        self._rows = rows
        self._launch_count = launch_count
        self._launches = rows["launch"].to_numpy()
        firsts, kinds = distinct_rows([rows["metric"], rows["unit"]])
        keys = zip(rows["metric"].take(firsts).to_pylist(), rows["unit"].take(firsts).to_pylist(), strict=True)
        self._positions = {key: np.flatnonzero(kinds.to_numpy() == kind) for kind, key in enumerate(keys)}

    def is_listed(self, figure: str) -> bool:
        unit, names = HEADLINES[figure]
        return any((name, unit) in self._positions for name in names)

    def lacks_unit(self, figure: str) -> bool:
        return any((name, None) in self._positions for name in HEADLINES[figure][1])

    def values(self, figure: str, column: str = "value") -> NDArray[np.float64]:
        found = np.full(self._launch_count, np.nan)
        if column in self._rows.column_names:
            unit, names = HEADLINES[figure]
            for name in (name for name in reversed(names) if (name, unit) in self._positions):
                positions = self._positions[name, unit]
                values = self._rows[column].to_numpy()[positions]
                is_measured = values > 0 if unit == "ns" else values >= 0  # no kernel takes no time
                found[self._launches[positions][is_measured]] = values[is_measured]
        return found

    def all(self) -> dict[str, NDArray[np.float64]]:
        figures = {figure: self.values(figure) for figure in HEADLINES}
        total = _or(figures["dram_bytes"], figures["dram_read_bytes"] + figures["dram_write_bytes"])
        duration = np.where(figures["duration_ns"] > 0, figures["duration_ns"], np.nan)
        return figures | {"dram_bytes": total, "dram_gbps": _or(figures["dram_gbps"] / 1e9, total / duration)}


def _or(values: NDArray[np.float64], otherwise: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(np.isnan(values), otherwise, values)
