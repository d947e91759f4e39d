"""What a trace says of its model: the shapes of its products, its modules, and where each backward node comes from."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from ...columns import Arrays, Numbering, rows_where
from ...host import NONE, Model, innermost, picked
from .fields import keys_of

MODULE = "nn.Module: "
# Wider than the operators that have a formula, so that a later formula can use the shapes that are already stored.
MAY_BE_PRODUCT = re.compile(
    r"^(?!autograd::)(?!.*Backward\d$).*(mm_?$|mm_(v2|act)|gemm|mv$|_matmul$|wvSplitK|Linear(Backward)?$"
    r"|[a-z]_conv|conv_depthwise|convolution_backward|[Aa]tt(n|ention)|mha|::(fwd|bwd)$)"
)
# Backward nodes, and the operators that make them: Python's functions, and those of PyTorch's that are not in place.
MAY_BE_NUMBERED = re.compile(
    r"autograd::engine::evaluate|aten::(?!_local_scalar|_foreach|.*_backward).*[^_]$|(?!.*Backward)_?[A-Z]"
)
_BACKWARD_NODE = re.compile(r"autograd::engine::evaluate|\w+Backward$")
_DEEPEST_MODULE = 32  # Real models nest a dozen deep. Without a limit, paths could grow as the square of a trace.


def model_of(
    names: Sequence[str], texts: Numbering, owners: np.ndarray, numbered: Arrays, products: Arrays, modules: Arrays
) -> Model:
    """An operator's `key` is its sequence number, which a backward node shares with its forward operator."""
    is_backward = np.array([bool(_BACKWARD_NODE.match(name)) for name in names], bool)
    _take_forward_inputs(products, is_backward, owners)
    modules["name"] = _paths(modules, names, texts)
    # Only a trace with modules needs its backward nodes.
    is_node = is_backward[numbered["name"]] & bool(len(modules["name"]))
    nodes = rows_where(numbered, is_node)
    if is_node.any():
        forward = rows_where(numbered, ~is_node & (numbered["key"] != NONE))
        rows = _forward_rows(nodes, forward, owners)
        around = innermost(modules, picked(forward["thread"], rows), picked(forward["start_ns"], rows))
        nodes["name"] = picked(modules["name"], around)
    return Model(list(texts), products, modules, nodes)


def what_to_turn_on(model: Model | None) -> Iterator[str]:
    if not model or not len(model.products["name"]):
        yield "no product has shapes: for operations, the roofline and MFU, profile with `record_shapes=True`"
    if not model or not len(model.modules["name"]):
        yield "no module was recorded: for time by layer, profile with `with_stack=True`"


def _take_forward_inputs(products: Arrays, is_backward: np.ndarray, owners: np.ndarray) -> None:
    """A Python function's backward node records only the gradient that it is given."""
    is_node = is_backward[products["name"]]
    nodes, forward = rows_where(products, is_node), rows_where(products, ~is_node & (products["key"] != NONE))
    rows = _forward_rows(nodes, forward, owners)
    rows[picked(forward["key"], rows) != nodes["key"]] = NONE
    products["inputs"][is_node] = picked(forward["inputs"], rows)


def _forward_rows(nodes: Arrays, forward: Arrays, owners: np.ndarray) -> np.ndarray:
    """For each node, the last operator of its process with its sequence number.

    Views and in-place operators are not kept, so the operator before stands in for them.
    """
    keys, node_keys = (keys_of(ranges["key"], owners[ranges["thread"]]) for ranges in (forward, nodes))
    order = np.lexsort((forward["start_ns"], keys))
    rows = picked(order, np.searchsorted(keys[order], node_keys, "right") - 1)
    rows[picked(owners[forward["thread"]], rows) != owners[nodes["thread"]]] = NONE
    return rows


def _paths(modules: Arrays, names: Sequence[str], texts: Numbering) -> np.ndarray:
    """For each call of a module, the number of a text such as `Model_0/Block_3/Linear_12`."""
    order = np.lexsort((-modules["duration_ns"], modules["start_ns"], modules["thread"]))
    in_order = (modules[column][order].tolist() for column in ("name", "thread", "start_ns", "duration_ns"))
    paths = np.empty(len(order), np.int32)
    stack: list[tuple[tuple[int, int], str]] = []  # the thread and end of each open call, and its path
    for row, name, thread, start, duration in zip(order.tolist(), *in_order, strict=True):
        while stack and stack[-1][0] <= (thread, start):
            stack.pop()
        module = names[name].removeprefix(MODULE)
        path = f"{stack[-1][1]}/{module}" if stack else module
        paths[row] = texts[path]
        if len(stack) < _DEEPEST_MODULE:
            stack.append(((thread, start + duration), path))
    return paths
