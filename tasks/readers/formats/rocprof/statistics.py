"""rocprof's statistics: a row for each kernel."""

import pyarrow as pa
import pyarrow.compute as pc

from .....schemas.kernels import KERNEL_TIMES
from ...contract import About, Capture, Reading
from ...delimited import Delimited, as_mask, unreadable_rows
from ...impossible import possible_totals
from ...numbers import Notation, notation_of
from .columns import TOTAL, kernel_names, kernel_rows

# Statistics of API calls, copies and tracing domains have the kernels' header. Only their names tell them apart.
_HOST_CALL = r"^(_*hip[A-Z]\w*|hsa_\w+|roctx\w+|rocDec\w+|rocJpeg\w+|m?[sn]ccl[A-Z][A-Za-z]*(_v\d)?)$"


class Statistics:
    """One table, read piece by piece."""

    def __init__(self) -> None:
        self._parts: list[pa.Table] = []
        self._unreadable: list[int] = []
        self._notation: Notation | None = None
        self._rows = self._host_calls = 0

    def add(self, piece: Delimited) -> None:
        table, unreadable = kernel_rows(piece)
        self._unreadable += unreadable
        names = table.column("name")
        is_call = pc.and_not(pc.match_substring_regex(names, _HOST_CALL), pc.match_substring(names, "cclKernel"))
        self._rows, self._host_calls = self._rows + len(names), self._host_calls + is_call.true_count
        whole = {
            "launches": table.column("calls"),
            "total_ns": table.column(*TOTAL),
            "min_ns": table.column("minns", "minnsec"),
            "max_ns": table.column("maxns", "maxnsec"),
        }
        shown = notation_of(table.column("percentage"), table.column("stddev"), whole=list(whole.values()))
        notation = self._notation = shown.after(self._notation)
        times = KERNEL_TIMES.read.from_columns(
            kernel=kernel_names(names),
            **{name: notation.integers(cells) for name, cells in whole.items()},
            stddev_ns=notation.floats(table.column("stddev")),
            basis=pa.repeat("exact", len(names)),
        )
        is_sound = as_mask(pc.and_(pc.greater(times["launches"], 0), pc.greater_equal(times["total_ns"], 0)))
        self._unreadable += table.rows.line_numbers[~is_sound].tolist()
        self._parts.append(times.filter(is_sound))

    def reading(self) -> Reading:
        problems = unreadable_rows(self._unreadable)
        if 2 * self._host_calls >= self._rows:
            return Reading([], problems, ["skipped a table that lists no kernel"])
        times, zeros = possible_totals(pa.concat_tables(self._parts))
        problems += [*zeros, *filter(None, [self._notation.doubt if self._notation else None])]
        captures = [Capture(About(), {KERNEL_TIMES.name: times})] if len(times) else []
        return Reading(captures, problems, ["kernel statistics, in ns; barrier packets and copies are left out"])
