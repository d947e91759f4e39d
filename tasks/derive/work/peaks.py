"""What each GPU can do at most, by its datasheet."""

import re
from collections.abc import Iterable

import pyarrow as pa

from ...options import GpuPeaks

_PRECISIONS = ("fp32", "tf32", "fp16", "fp8")
# Dense TFLOP/s in those precisions, then GB/s. FP32 is without tensor cores, and BF16 is as fast as FP16.
_PEAKS: dict[str, tuple[float | None, ...]] = {
    "V100-SXM2-16GB, V100-SXM2-32GB": (15.7, None, 125, None, 900),
    "T4": (8.1, None, 65, None, 320),
    "A10": (31.2, 62.5, 125, None, 600),
    "A100-PCIE-40GB, A100-SXM4-40GB": (19.5, 156, 312, None, 1555),
    "A100 80GB PCIe": (19.5, 156, 312, None, 1935),
    "A100-SXM4-80GB": (19.5, 156, 312, None, 2039),
    "L4": (30.3, 60, 121, None, 300),
    "L40S": (91.6, 183, 362, 733, 864),
    "H100 80GB HBM3": (67, 494.5, 989, 1979, 3350),
    "H100 PCIe": (51, 378, 756, 1513, 2000),
    "H100 NVL": (60, 417.5, 835, 1670, 3900),
    "H200": (67, 494.5, 989, 1979, 4800),
    "GH200 120GB, GH200 480GB": (67, 494.5, 989, 1979, 4000),
    "B200": (80, 1125, 2250, 4500, 8000),
    "GB200": (80, 1250, 2500, 5000, 8000),
    "MI250X": (23.9, None, 191.5, None, 1640),  # one die, as a rank sees it
    "MI300X, MI300X VF, MI300X HF": (163.4, 653.7, 1307, 2610, 5300),
    "MI325X": (163.4, 653.7, 1307, 2610, 6000),
    "MI355X": (157.3, None, 2500, 5000, 8000),
}
_BY_NAME = {name.lower(): peaks for names, peaks in _PEAKS.items() for name in names.split(", ")}
_MAKER = re.compile(r"^(nvidia |tesla |amd |instinct )+")
_SCHEMA = pa.schema({"gpu_name": pa.string(), "precision": pa.string(), "peak_tflops": "f8", "peak_gbps": "f8"})


def peaks_of(gpu_names: Iterable[str | None], added: Iterable[GpuPeaks]) -> pa.Table:
    """One row for each known GPU and each precision that it has. Only whole names match: an A10 is no A100."""
    known = _BY_NAME | {_key(gpu.name): (gpu.fp32, gpu.tf32, gpu.fp16, gpu.fp8, gpu.gbps) for gpu in added}
    rows = []
    for name in set(filter(None, gpu_names)):
        if peaks := known.get(_key(name)):
            tflops = dict(zip(_PRECISIONS, peaks, strict=False))
            tflops["bf16"] = tflops["fp16"]
            rows += [(name, precision, peak, peaks[-1]) for precision, peak in tflops.items() if peak]
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, row, strict=True)) for row in rows], _SCHEMA)


def _key(gpu_name: str) -> str:
    return _MAKER.sub("", gpu_name.lower())
