"""The lines with which a benchmark gives up. Their causes are put in our own words: a line can quote anything."""

import re
from typing import NamedTuple

from .....schemas.benchmarks import ECC_ERROR, NVLINK_ERROR
from ...placement import host_name

_FAILURE = re.compile(r"Test (?:(?:NCCL|CUDA|HIP) )?(?:failure|timeout)")
_HOST = re.compile(r"(?<![\w.-])(?!\d+:)(\w[\w.-]{0,100})(?: pid \d+)?: $")
_PEER_FAILED = "a peer died or the network failed"
_UNEXPLAINED = "it reported a failure"
# The first sign that a line holds gives its cause.
_CAUSES = {
    "uncorrectable ECC": ECC_ERROR,
    "uncorrectable NVLink": NVLINK_ERROR,
    "remote": _PEER_FAILED,
    "system error": "a system call failed, often in the network's driver",
    "out of memory": "the GPU ran out of memory",
    "invalid usage": "NCCL was called wrongly, as with two ranks on one GPU",
    "invalid argument": "NCCL was given a wrong argument",
    "internal error": "a check inside NCCL failed",
    "timeout": "it timed out",
    "cuda error": "a call to the GPU's driver failed",
    "CUDA failure": "a call to the GPU's driver failed",
    "HIP failure": "a call to the GPU's driver failed",
}


class Failure(NamedTuple):
    host: str | None
    cause: str

    @property
    def weight(self) -> int:
        """Of a run's failures, the weightiest is the cause. The others may be its echoes, also if printed before it."""
        return {ECC_ERROR: 3, NVLINK_ERROR: 3, _PEER_FAILED: 1, _UNEXPLAINED: 0}.get(self.cause, 2)


def failure_in(line: str) -> Failure | None:
    if "Test " not in line or not (failure := _FAILURE.search(line)):
        return None
    host = _HOST.search(line, 0, failure.start())
    cause = next((cause for sign, cause in _CAUSES.items() if sign in line[failure.start() :]), _UNEXPLAINED)
    return Failure(host_name(host[1]) if host else None, cause)
