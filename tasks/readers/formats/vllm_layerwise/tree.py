"""A profile's trees, whichever layout they were read from."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

CUT = "..."
_ROUNDING_NS = 5  # times are printed in hundredths of a microsecond
_COPIES = ("Memcpy", "Memset")
_MODULE_NAME = re.compile(r"[A-Z][A-Za-z0-9]*(?:$|\(\w+=)")
_LAYER_CLASS = re.compile(r"Layer(?!Norm)|Block")


class Node(Struct, eq=False, gc=False):
    """It refers only upwards, so the garbage collector need not follow it."""

    depth: int
    name: str
    total_ns: int
    cpu_ns: int | None = None
    op_trace: str | None = None
    invocations: int | None = None
    # The rest is filled in by `Tree`.
    position: int = 0
    parent: "Node | None" = None
    child_count: int = 0
    holds_modules: bool = False
    self_ns: int = 0
    is_sound: bool = True  # in its place, and accounted for by its children
    kind: str = "module"
    class_name: str = ""  # of a module
    path: str = ""  # classes of the modules from the root down to this node
    parent_path: str = ""
    layer: "Layer | None" = None

    def rename(self, name: str) -> None:
        self.name = name
        if self.kind == "module":
            self.class_name = _class_of(name)


class Layer(Struct, frozen=True, gc=False):
    position: int  # of its own module
    path: str
    tower: str
    index: int


def _class_of(name: str) -> str:
    return name.partition("(")[0].removesuffix(CUT)


class Tree:
    """Nodes in printed order, linked by their depths. A module's GPU time is the sum of its children's."""

    def __init__(self, nodes: list[Node], is_summary: bool, has_lost_rows: bool = False) -> None:
        self.nodes = _without_repeated_roots(nodes) if is_summary else nodes
        self.is_summary = is_summary
        self._link()
        self._check_sums()
        self.is_whole = not has_lost_rows and all(node.is_sound for node in self.nodes)
        self._classify()
        if not is_summary:
            self._number_layers()
        self.total_ns = sum(node.total_ns for node in self.nodes if not node.depth)

    def lengthen_names(self, summary: "Tree") -> None:
        """The summary prints 20 more characters of each name, which is often the rest of a shape."""
        known: dict[str, set[str]] = defaultdict(set)
        for node in summary.nodes:
            known[node.parent_path].add(node.name)
        longer: dict[tuple[str, str], str] = {}
        for node in self.nodes:
            if node.name.endswith(CUT):
                key = (node.parent_path, node.name)
                if key not in longer:
                    stem = node.name.removesuffix(CUT)
                    matches = [name for name in known[node.parent_path] if name.startswith(stem)]
                    longer[key] = matches[0] if len(matches) == 1 else node.name
                node.rename(longer[key])

    def _link(self) -> None:
        open_nodes: list[Node] = []
        for position, node in enumerate(self.nodes):
            depth = node.depth
            while open_nodes and open_nodes[-1].depth >= depth:
                open_nodes.pop()
            node.position, node.self_ns = position, node.total_ns
            if open_nodes:
                node.parent = parent = open_nodes[-1]
                parent.child_count += 1
                parent.self_ns -= node.total_ns
            node.is_sound = depth == len(open_nodes)
            open_nodes.append(node)

    def _check_sums(self) -> None:
        for node in self.nodes:
            if node.child_count and node.self_ns:
                if abs(node.self_ns) > _ROUNDING_NS * (node.child_count + 1):
                    node.self_ns, node.is_sound = max(node.self_ns, 0), False
                else:
                    node.self_ns = 0

    def _classify(self) -> None:
        for node in self.nodes:
            parent = node.parent
            node.path = node.parent_path = above = parent.path if parent is not None else ""
            if not node.child_count and not self._is_childless_module(node):
                node.kind = "copy" if node.name.startswith(_COPIES) else "kernel"
                continue
            node.class_name = _class_of(node.name)
            node.path = f"{above}.{node.class_name}" if above else node.class_name
            if parent is not None:
                parent.holds_modules = True
            if node.total_ns and not node.child_count:
                node.is_sound = self.is_whole = False

    def _is_childless_module(self, node: Node) -> bool:
        if node.cpu_ns or not node.depth or (self.is_summary and node.invocations is None):
            return True
        # A module has no children only if it launched nothing, or if they were lost.
        return not (node.total_ns and self.is_whole) and bool(_MODULE_NAME.match(node.name))

    def _number_layers(self) -> None:
        """A layer is an outermost module that holds other modules, of a class named `...Layer` or `...Block`."""
        classes = set(filter(_LAYER_CLASS.search, {node.class_name for node in self.nodes if node.holds_modules}))
        counts: Counter[Node | None] = Counter()
        for node in self.nodes:
            parent = node.parent
            if parent is not None and parent.layer is not None:
                node.layer = parent.layer
            elif node.class_name in classes:
                node.layer = Layer(node.position, node.path, node.parent_path or "layers", counts[parent])
                counts[parent] += 1


def _without_repeated_roots(nodes: list[Node]) -> list[Node]:
    """vLLM merges the calls of a root module, and then lists the merged tree once per call."""
    subtrees: list[list[Node]] = []
    for node in nodes:
        if not node.depth or not subtrees:
            subtrees.append([])
        subtrees[-1].append(node)
    distinct = {tuple((n.depth, n.name, n.total_ns) for n in subtree): subtree for subtree in subtrees}
    return [node for subtree in distinct.values() for node in subtree]


@dataclass
class Step:
    """One engine step. Its two trees hold the same time."""

    phase: str | None
    model: Tree | None = None
    summary: Tree | None = None
    sequences: int | None = None

    @property
    def trees(self) -> list[Tree]:
        return [tree for tree in (self.model, self.summary) if tree]

    @property
    def best(self) -> Tree:
        """The model tree, which has each launch, unless only the summary is whole."""
        return next((tree for tree in self.trees if tree.is_whole), self.trees[0])


@dataclass
class Profile:
    steps: list[Step] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    captured_at: datetime | None = None


# The only settings that are kept: the engine's arguments also hold tokens.
SETTINGS = (
    "model_name",
    "model",
    "prompt_len",
    "batch_size",
    "tensor_parallel_size",
    "num_gpus",
    "pipeline_parallel_size",
    "quantization",
    "quant_method",
    "dtype",
    "kv_cache_dtype",
    "enforce_eager",
    "torch_version",
    "torch_cuda_version",
)
