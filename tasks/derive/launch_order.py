"""What the order of a capture's launches tells: which kernels started early, and how many steps there were."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..intervals import Integers

_SLICE = 1 << 20  # launches looked at together, so that the largest traces need little more memory
_TRIED_KERNELS = 64  # Only the rarest kernels can run once a step.
_MOST_MICROBATCHES = 16
_LEAST_COVER, _MOST_COVER = 0.6, 1.4  # A kernel recurs throughout if its launches, at their usual gap, span so much.


def early_starts(
    process: np.ndarray, stream: np.ndarray, start: Integers, duration: Integers
) -> tuple[Integers, Integers]:
    """The launches that start inside an earlier one of their stream and outlast it, and for how long they overlap.

    With programmatic dependent launch, such a kernel only waits until the earlier one ends.
    """
    rows, early_ns = [], []
    for first in range(0, len(start), _SLICE):
        some = slice(first, first + _SLICE)
        # Ends break the ties, since they come nearly in order and so sort much faster than durations.
        order = first + np.lexsort((start[some] + duration[some], start[some], stream[some], process[some]))
        changes = (np.diff(stream[order]) != 0) | (np.diff(process[order]) != 0)
        for launches in np.split(order, np.flatnonzero(changes) + 1):
            end = start[launches] + duration[launches]
            free = np.maximum.accumulate(end)[:-1]
            is_early = (start[launches[1:]] < free) & (free <= end[1:])
            rows.append(launches[1:][is_early])
            early_ns.append(free[is_early] - start[rows[-1]])
    return np.concatenate(rows), np.concatenate(early_ns)


def cycle_count(kernel: np.ndarray, start: Integers, span_ns: int) -> int:
    """The launches of the rarest kernel that recurs all through the capture, as the optimiser's does; else 1."""
    counted = sorted((each["counts"], each["values"]) for each in pc.value_counts(pa.array(kernel)).to_pylist())
    counts = {index: count for count, index in counted}
    for count, index in [each for each in counted if each[0] > 1][:_TRIED_KERNELS]:
        cycles = span_ns / max(np.median(np.diff(np.sort(start[kernel == index]))), 1)
        if not _LEAST_COVER * cycles <= count <= _MOST_COVER * cycles:
            continue
        # If the last kernel ran only once, a few repeats may be one step's micro-batches, and the finest its layers.
        if counts[kernel[start.argmax()]] == 1 and (count <= _MOST_MICROBATCHES or 3 * count > counted[-1][0]):
            return 1
        # What runs between steps runs once less.
        return int(count + (cycles > count + 0.5 and count + 1 in counts.values()))
    return 1
