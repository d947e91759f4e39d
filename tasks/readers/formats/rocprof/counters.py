"""The counters of dispatches. v3 has a row for each; v1, v2 and rocprof-compute a column, after the dispatch's own."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .....schemas.ncu import KERNEL_METRICS, NAME_LENGTH
from ...delimited import Delimited
from ...numbers import Notation, notation_of
from .columns import DISPATCH, END, START, plain

_NOT_COUNTERS = {"kernelname", "kernelid", "dispatchns", "completens", "durationns", *DISPATCH, *START, *END}
_COUNTER_NAME = re.compile(r"[A-Z]\w{0,200}(\[\d{1,9}\])?")
_REDUCTION = re.compile(r"_(SUM|AVR|MIN|MAX)$")


class Counters:
    def __init__(self, header: list[str]) -> None:
        self.is_by_row = "countername" in map(plain, header)
        self._columns = _counter_columns(header)
        self._notation: Notation | None = None

    def __bool__(self) -> bool:
        return self.is_by_row or bool(self._columns)

    def metrics(self, table: Delimited, launches: pa.Table) -> pa.Table:
        """`launches` has a row for each of the table's."""
        if self.is_by_row:
            rows = np.arange(len(launches))
            names, values = table.column("countername"), table.column("countervalue")
        else:
            positions = np.array(list(self._columns))
            counter, rows = (axis.ravel() for axis in np.indices((len(positions), len(launches))))
            names = pa.array(self._columns.values(), pa.string()).take(counter)
            values = table.rows.grid(len(table.names)).take(rows * len(table.names) + positions[counter])
        self._notation = notation_of(values).after(self._notation)
        return KERNEL_METRICS.read.from_columns(
            process=launches["process"].take(rows),
            launch_id=launches["dispatch"].take(rows),
            kernel=pc.utf8_slice_codeunits(launches["kernel"].cast(pa.string()), 0, NAME_LENGTH).take(rows),
            metric=names,
            value=self._notation.floats(values),
        )


def _counter_columns(header: list[str]) -> dict[int, str]:
    """Their names, by position."""
    names = [plain(name) for name in header]
    own = next((names.index(name) for name in ("obj", "correlationid") if name in names), None)
    if own is None or "kind" in names:
        return {}
    line = ",".join(header)
    if line.islower() or line.isupper() or line.istitle():  # saved in another case; most counters have capitals
        header = [_REDUCTION.sub(lambda suffix: suffix[0].lower(), name.upper()) for name in header]
    end = names.index("durationns") if "durationns" in names else len(names)
    return {
        at: header[at]
        for at in range(own + 1, end)
        if names[at].rstrip("0123456789") not in _NOT_COUNTERS and _COUNTER_NAME.fullmatch(header[at])
    }
