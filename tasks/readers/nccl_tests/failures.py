"""The lines with which a benchmark gives up. Their causes are put in our own words: a line can quote anything."""

import re
from typing import NamedTuple

from ..placement import host_name

_FAILURE = re.compile(r"Test (?:(?:NCCL|CUDA|HIP) )?(?:failure|timeout)")
_HOST = re.compile(r"(?<![\w.-])(?!\d+:)(\w[\w.-]{0,100})(?: pid \d+)?: $")
_CAUSES = {
    "remote": "a peer died or the network failed",
    "system error": "a system call failed, often in the network's driver",
    "out of memory": "the GPU ran out of memory",
    "ECC": "the GPU had a memory error",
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


def failure_in(line: str) -> Failure | None:
    if "Test " not in line or not (failure := _FAILURE.search(line)):
        return None
    host = _HOST.search(line, 0, failure.start())
    cause = next((cause for sign, cause in _CAUSES.items() if sign in line[failure.start() :]), "it reported a failure")
    return Failure(host_name(host[1]) if host else None, cause)
