"""Reduces one process's GPU events to its products: the work and the time of each operator, shape and kernel."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.work import PRODUCT_TIMES
from ...readers.launches import distinct_rows
from ..classify import Classifier
from .formulas import Work, work_of

PRODUCT_CATEGORIES = ("gemm", "attention")
_ON_TENSOR_CORES = re.compile(
    r"tensorop|[hsi](884|1688|16816|8816|16832)|[whg]mma|tf32|nvjet|xmma(?!.*ffma)|flash|fmha|sdpa|_MI\d+x\d+|xdl"
)
_ON_PLAIN_CORES = re.compile(r"[sdh]gemm|[sh]cudnn|ffma|simt|implicit_convolve|grad\w*_engine|gemmSN|gemv")
_IN_TF32 = re.compile(r"[tx]f32|s1688|nvjet")
_IN_FP8 = re.compile(r"e4m3|e5m2|nvjet_[qr]|_F8|_B8")


def product_times(
    kernels: pa.Table, copies: pa.Table, step_share: np.ndarray | None, classifier: Classifier
) -> tuple[pa.Table, np.ndarray]:
    """Also gives each kernel's operations: a call's are all its main kernel's.

    `step_share` is the weight of each kernel, and then each copy, in the mean step.
    """
    flops = np.zeros(len(kernels))
    if kernels["inputs"].null_count == len(kernels):
        return PRODUCT_TIMES.read.empty().drop_columns("process"), flops
    main, is_product_kernel = _main_kernels(kernels, classifier)
    calls = kernels.select(["operator", "inputs", "kernel", "operator_call"]).take(main)
    firsts, group = distinct_rows([calls[name] for name in ("operator", "inputs", "kernel")])
    group = group.to_numpy()
    call_ns = _call_times(kernels, copies)[calls["operator_call"]]
    share = np.zeros(len(main)) if step_share is None else step_share[main]
    counts, total_ns, step_calls, step_ns = (
        np.bincount(group, sums) for sums in (None, call_ns, share, share * call_ns)
    )
    rows, call_flops = [], np.zeros(len(firsts))
    for index, call in enumerate(calls.take(firsts).to_pylist()):
        operator, kernel, work = call["operator"], call["kernel"], work_of(call["operator"], call["inputs"])
        # A Python function may launch only casts itself, and leave its product to an operator inside it.
        if work is None or not ("::" in operator or is_product_kernel[firsts[index]]):
            continue
        call_flops[index] = work.flops
        rows.append(
            {
                "operator": operator,
                "kind": work.kind,
                "shapes": work.shapes,
                "precision": _precision(work, kernel),
                "kernel": kernel,
                "uses_tensor_cores": _uses_tensor_cores(kernel),
                "calls": counts[index],
                "total_ns": int(total_ns[index]),
                "flops": work.flops * counts[index],
                "moved_bytes": work.moved_bytes * counts[index],
                "per_step_ns": None if step_share is None else step_ns[index],
                "per_step_flops": None if step_share is None else work.flops * step_calls[index],
            }
        )
    flops[main] = call_flops[group]
    return PRODUCT_TIMES.read.from_rows(rows).drop_columns("process"), flops


def _main_kernels(kernels: pa.Table, classifier: Classifier) -> tuple[np.ndarray, np.ndarray]:
    """The row of each call's longest kernel, those named like a product first; and whether it is one of those."""
    rows = np.flatnonzero(kernels["inputs"].is_valid())
    launches = kernels.select(["operator_call", "kernel", "duration_ns"]).take(rows)
    categories = classifier.classify_column(launches["kernel"])[0]
    is_product = np.asarray(pc.is_in(categories, pa.array(PRODUCT_CATEGORIES)))
    call = launches["operator_call"].to_numpy()
    order = np.lexsort((launches["duration_ns"].to_numpy(), is_product, call))
    last = order[np.flatnonzero(np.diff(call[order], append=-1))]
    return rows[last], is_product[last]


def _call_times(kernels: pa.Table, copies: pa.Table) -> np.ndarray:
    """By `operator_call`."""
    events = pa.concat_tables(rows.select(["operator_call", "duration_ns"]).drop_null() for rows in (kernels, copies))
    return np.bincount(events["operator_call"].to_numpy(), events["duration_ns"].to_numpy())


def _uses_tensor_cores(kernel: str) -> bool | None:
    return True if _ON_TENSOR_CORES.search(kernel) else False if _ON_PLAIN_CORES.search(kernel) else None


def _precision(work: Work, kernel: str) -> str:
    """A library may round its inputs: to TF32 if that is allowed, and to 8 bits in Transformer Engine."""
    if work.precision == "fp32" and _IN_TF32.search(kernel):
        return "tf32"
    return "fp8" if work.kind == "matmul" and _IN_FP8.search(kernel) else work.precision
