"""Weights from the model tree, where a module prints as `Class(weight=dtype[dims], bias=...)`."""

import re
from functools import lru_cache

from ...tensors import Tensor, role, shape_text, stored_bytes
from .tree import CUT, Node, Tree

_PARAMETER = re.compile(r"\b(\w{1,200})=(\w{1,40})\[((?:\d{1,18}(?:, \d{1,18}){0,15})?)\]", re.ASCII)

Parameter = tuple[str, str | None, str | None, int | None]  # name, dtype, shape, bytes


def model_tensors(tree: Tree) -> list[Tensor]:
    """Each weight once, even if the step called the model or one of its towers several times."""
    tensors: dict[Tensor, None] = {}
    names: dict[Node | None, str] = {}
    calls: dict[tuple[Node | None, str], int] = {}
    layers = (node for node in tree.nodes if node.layer and node.layer.position == node.position)
    towers = {ancestor for node in layers for ancestor in _above(node)}
    for node in _trusted_modules(tree):
        layer, parent, label = node.layer, node.parent, node.class_name
        call = calls[parent, label] = calls.get((parent, label), 0) + 1
        if layer and layer.position == node.position:
            label = f"{label}.{layer.index}"
        elif call > 1 and parent and node not in towers:
            label = f"{label}#{call}"  # Siblings of one class are different modules, such as a layer's two norms.
        names[node] = f"{names[parent]}.{label}" if parent else label
        tower, index = (layer.tower, layer.index) if layer else (None, None)
        for name, dtype, shape, size in _parameters(node.name):
            component, is_expert = role(f"{_owner(node)}.{name}", layer is not None)
            tensors[Tensor(tower, index, f"{names[node]}.{name}", component, is_expert, dtype, shape, size)] = None
    return list(tensors)


def components(nodes: list[Node]) -> list[str]:
    """The part of the model that each module, or the module that launched a kernel, belongs to."""
    places = [(node.path, node.layer and node.layer.path, node.holds_modules) for node in nodes]
    known = {place: _component(node) for place, node in dict(zip(places, nodes, strict=True)).items()}
    return [known[place] for place in places]


def _component(node: Node) -> str:
    if not node.layer and "LogitsProcessor" in node.path:
        return "output"
    return role(f"{_owner(node)}.weight", node.layer is not None)[0]


def _trusted_modules(tree: Tree) -> list[Node]:
    """Up to the first layer that lost rows: it may hold its neighbour's modules, and the later ones be misnumbered."""
    end = next((node.layer.position for node in tree.nodes if not node.is_sound and node.layer), None)
    return [node for node in tree.nodes[:end] if node.kind == "module"]


def _owner(node: Node) -> str:
    # Outside the layers, the classes above say nothing of the role: `LlamaEmbeddingModel`, `GPT2LMHeadModel`.
    if node.layer:
        return node.path[len(node.layer.path) + 1 :]
    return "" if node.holds_modules else node.path.rpartition(".")[2]


def _above(node: Node) -> list[Node]:
    return [node.parent, *_above(node.parent)] if node.parent else []


@lru_cache(maxsize=1024)
def _parameters(module: str) -> tuple[Parameter, ...]:
    """A cut name ends with a parameter of unknown size, which stands for all that were lost."""
    parameters: list[Parameter] = []
    for name, dtype, dimensions in _PARAMETER.findall(module):
        shape = [int(size) for size in dimensions.split(", ") if size]
        parameters.append((name, dtype, shape_text(*shape), stored_bytes(dtype, shape)))
    if module.endswith(CUT):
        parameters.append(("(cut)", None, None, None))
    return tuple(parameters)
