"""Finds the errors in a job's log that only a GPU's hardware can cause."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...schemas.job_evidence import NVLINK_ERROR
from .log_text import COLOUR, line_before
from .pytorch_lines import global_rank_in

_MEANINGS = {
    "uncorrectable ECC error encountered": "uncorrectable ECC error",
    "CUDA_ERROR_ECC_UNCORRECTABLE": "uncorrectable ECC error",
    "cudaErrorECCUncorrectable": "uncorrectable ECC error",
    "hipErrorECCNotCorrectable": "uncorrectable ECC error",
    "uncorrectable NVLink error detected": NVLINK_ERROR,
    "CUDA_ERROR_NVLINK_UNCORRECTABLE": NVLINK_ERROR,
    "cudaErrorNvlinkUncorrectable": NVLINK_ERROR,
}
GPU_ERROR_MARKERS = tuple(_MEANINGS)
_SHARED_PARTS = ("correctable", "CORRECTABLE", "NotCorrectable")  # Three scans of each block, and not seven.
_WORDING = re.compile("|".join(_MEANINGS))
_REPORTED = re.compile(r"error|fail|exception|what\(\)", re.I)
# A traced command, a line of source, a hint to search for the error, or nccl-tests' own line, which its reader takes.
_ONLY_MENTIONED = re.compile(r"\b(?:grep|echo|if|case|Search for)\b|\"|(?:^|\s)(?:#|//|\++) |Test CUDA failure")
_NCCL_WRITER = re.compile(r"([A-Za-z0-9][\w.-]*):(\d{1,9}):\d{1,9} \[(\d{1,3})\] .*NCCL WARN")
# pdsh, which DeepSpeed launches with, starts each line with its host.
_HOST_PREFIX = re.compile(
    r"(?!(?:rank|task|step|epoch|cuda|device|process)[_-]?\d|gpu\d:)([a-z][a-z.-]*+\d[a-z\d.-]*+): "
)


class GpuError(NamedTuple):
    meaning: str
    global_rank: int | None
    host: str | None
    pid: int | None = None
    device: int | None = None


def gpu_errors_in(block: str) -> Iterator[tuple[GpuError, int]]:
    """Each, with the number of the block's lines before it."""
    lines_before = counted_to = 0
    for found in _WORDING.finditer(block) if any(part in block for part in _SHARED_PARTS) else ():
        start = re.sub(COLOUR, "", line_before(block, found.start()))
        if _ONLY_MENTIONED.search(start) or not _REPORTED.search(start):
            continue
        lines_before += block.count("\n", counted_to, found.start())
        counted_to = found.start()
        meaning, rank = _MEANINGS[found[0]], global_rank_in(start)
        if writer := _NCCL_WRITER.search(start):
            yield GpuError(meaning, None, writer[1], int(writer[2]), int(writer[3])), lines_before
        else:
            prefix = _HOST_PREFIX.match(start)
            yield GpuError(meaning, rank, prefix[1] if prefix else None), lines_before
