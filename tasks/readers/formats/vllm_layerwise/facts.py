"""A profile's steps as rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .....schemas.inference import MODULE_SUMMARIES, MODULE_TIMES
from .....schemas.kernels import KERNEL_TIMES
from ...launches import launch_facts
from .tree import CUT, Node, Step, Tree
from .weights import components


def step_tables(steps: list[Step]) -> dict[str, pa.Table]:
    tables = {}
    if models := [(index, step, step.model) for index, step in enumerate(steps) if step.model]:
        nodes, columns = _node_columns(models)
        tables[MODULE_TIMES.name] = MODULE_TIMES.read.from_columns(
            **columns,
            tower=[node.layer and node.layer.tower for node in nodes],
            layer_index=[node.layer and node.layer.index for node in nodes],
            component=components(nodes),
            cpu_ns=[node.cpu_ns for node in nodes],
            op_trace=[node.op_trace for node in nodes],
        )
    if summaries := [(index, step, step.summary) for index, step in enumerate(steps) if step.summary]:
        nodes, columns = _node_columns(summaries)
        invocations = [node.invocations for node in nodes]
        tables[MODULE_SUMMARIES.name] = MODULE_SUMMARIES.read.from_columns(**columns, invocations=invocations)
    return tables | {KERNEL_TIMES.name: pa.concat_tables(map(_kernel_times, steps))}


def _node_columns(trees: list[tuple[int, Step, Tree]]) -> tuple[list[Node], dict[str, Any]]:
    """The nodes of each step's tree, and the columns that both kinds of tree have."""
    nodes = [node for _, _, tree in trees for node in tree.nodes]
    owners = np.repeat(np.arange(len(trees)), [len(tree.nodes) for _, _, tree in trees])
    names = pa.array([node.name for node in nodes], pa.string())
    return nodes, {
        "phase": pa.array([step.phase for _, step, _ in trees], pa.string()).take(owners),
        "step_index": np.array([index for index, _, _ in trees])[owners],
        "position": [node.position for node in nodes],
        "parent_position": [node.parent and node.parent.position for node in nodes],
        "depth": [node.depth for node in nodes],
        "name": names,
        "kind": [node.kind for node in nodes],
        "is_cut": pc.ends_with(names, CUT),
        "total_ns": [node.total_ns for node in nodes],
        "self_ns": [node.self_ns for node in nodes],
    }


def _kernel_times(step: Step) -> pa.Table:
    """From one of the step's trees only. The phase serves as the range, so that its sizes do not read as jitter."""
    kernels = [node for node in step.best.nodes if node.kind == "kernel"]
    if not kernels:
        return KERNEL_TIMES.read.empty()
    names, durations = [node.name for node in kernels], [node.total_ns for node in kernels]
    if step.best.is_summary:
        launches = [node.invocations for node in kernels]
        times = KERNEL_TIMES.read.from_columns(
            kernel=names, launches=launches, total_ns=durations, basis=["exact"] * len(names)
        )
    else:
        each = pa.table({"process": pa.nulls(len(names), pa.int64()), "kernel": names, "duration_ns": durations})
        times = launch_facts(each)[KERNEL_TIMES.name]
    label = f"{step.phase}, batch {step.sequences}" if step.phase and step.sequences else step.phase
    ranges = pa.repeat(pa.scalar(label, pa.string()), times.num_rows)
    return times.set_column(times.schema.get_field_index("nvtx_range"), "nvtx_range", ranges)
