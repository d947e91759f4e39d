"""Bounds the rows of `kernel_metrics`. Each repeats its kernel's name, so a wide table grows some fifty times."""

import pyarrow as pa

from ..display import counted
from .content import Content


class MetricRoom:
    """A file's text and its metrics together may take twice `limits.in_memory_bytes`."""

    def __init__(self, content: Content) -> None:
        self._left = 2 * content.limits.in_memory_bytes - content.text_bytes
        self._dropped = 0

    def kept(self, metrics: pa.Table, more_bytes_per_row: int = 0) -> pa.Table:
        """These rows, or none once the room is used up."""
        self._left -= metrics.nbytes + more_bytes_per_row * len(metrics)
        if self._left >= 0:
            return metrics
        self._dropped += len(metrics)
        return metrics.schema.empty_table()

    @property
    def problems(self) -> list[str]:
        if not self._dropped:
            return []
        return [
            f"all launches were kept, but not the last {counted(self._dropped, 'metric value')}: "
            "collect fewer, or raise limits.in_memory_bytes"
        ]
