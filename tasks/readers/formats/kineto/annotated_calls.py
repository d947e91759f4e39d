"""Names a SendRecv kernel's collective from the host's annotation, where PyTorch is too old to put it on the kernel."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from .....schemas.timelines import CALL_DETAILS
from ...columns import Arrays
from ...host import NONE, Host, innermost, launch_calls, picked, ranges_named
from .calls import collective_of


def with_annotated_calls(details: pa.Table, kernels: Arrays, kernel_names: Sequence[str], host: Host) -> pa.Table:
    """NCCL runs an all-to-all in that kernel, and some versions run every collective in it."""
    is_vague = np.array(["SendRecv" in name for name in kernel_names], bool)[kernels["kernel"]]
    is_vague[details["position"].to_numpy()] = False
    if not is_vague.any():
        return details
    collectives = [collective_of(name) if name.startswith("nccl:") else None for name in host.names]
    is_collective = np.array([collective not in (None, "send_recv", "unknown") for collective in collectives], bool)
    annotations = ranges_named(is_collective, host.operators, host.others)
    positions = np.flatnonzero(is_vague)
    names = picked(annotations["name"], innermost(annotations, *launch_calls(host.calls, kernels["key"][positions])))
    annotated = CALL_DETAILS.read.from_columns(
        position=positions[names != NONE], collective=[collectives[name] for name in names[names != NONE]]
    )
    return pa.concat_tables([details, annotated]).sort_by("position") if annotated else details
