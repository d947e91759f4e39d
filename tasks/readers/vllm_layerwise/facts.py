"""A profile's steps as rows."""

from typing import Any

import pyarrow as pa

from ....schemas.inference import MODULE_SUMMARIES, MODULE_TIMES
from ....schemas.kernels import KERNEL_TIMES
from ..launches import launch_facts
from .tree import Node, Step, Tree
from .weights import component


def step_tables(steps: list[Step]) -> dict[str, pa.Table]:
    models = [_module_times(step.model, step, index) for index, step in enumerate(steps) if step.model]
    summaries = [_module_summaries(step.summary, step, index) for index, step in enumerate(steps) if step.summary]
    kernels = [_kernel_times(step) for step in steps]
    parts = {MODULE_TIMES.name: models, MODULE_SUMMARIES.name: summaries, KERNEL_TIMES.name: kernels}
    return {name: pa.concat_tables(tables) for name, tables in parts.items() if tables}


def _node_columns(nodes: list[Node], step: Step, index: int) -> dict[str, Any]:
    return {
        "phase": [step.phase] * len(nodes),
        "step_index": [index] * len(nodes),
        "position": [node.position for node in nodes],
        "parent_position": [node.parent and node.parent.position for node in nodes],
        "depth": [node.depth for node in nodes],
        "name": [node.name for node in nodes],
        "kind": [node.kind for node in nodes],
        "is_cut": [node.is_cut for node in nodes],
        "total_ns": [node.total_ns for node in nodes],
        "self_ns": [node.self_ns for node in nodes],
    }


def _module_times(tree: Tree, step: Step, index: int) -> pa.Table:
    nodes = tree.nodes
    return MODULE_TIMES.read.from_columns(
        **_node_columns(nodes, step, index),
        tower=[node.layer and node.layer.tower for node in nodes],
        layer_index=[node.layer and node.layer.index for node in nodes],
        component=[component(node) for node in nodes],
        cpu_ns=[node.cpu_ns for node in nodes],
        op_trace=[node.op_trace for node in nodes],
    )


def _module_summaries(tree: Tree, step: Step, index: int) -> pa.Table:
    invocations = [node.invocations for node in tree.nodes]
    return MODULE_SUMMARIES.read.from_columns(**_node_columns(tree.nodes, step, index), invocations=invocations)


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
