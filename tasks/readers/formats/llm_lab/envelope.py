"""The parts of `llm-lab.envelope/1` that are read. What the capture calls `absent` is left out of it, and so None."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from ...tensors import MAX_TENSOR_BYTES

Count = Annotated[int, Meta(ge=0, le=MAX_TENSOR_BYTES)]
Ms = Annotated[float, Meta(ge=-1e11, le=1e11)]
SpanMs = Annotated[float, Meta(ge=0, le=1e9)]


class Weight(Struct, gc=False):
    bytes: Count | None = None
    dtype: str | None = None
    shape: list[Count] | None = None


class Layer(Struct):
    layer: Count
    layer_bytes: Count = 0
    tensors: dict[str, Weight] = {}


class Totals(Struct):
    bytes: Count | None = None
    blocks: Count | None = None
    embed: Count | None = None
    output: Count | None = None


class Weights(Struct):
    layers: list[Layer] = []
    totals: Totals = field(default_factory=Totals)


class Buffer(Struct, gc=False):
    b: Count | None = None
    role: str | None = None
    enc_start_ms: Ms | None = None
    enc_dur_ms: SpanMs | None = None
    gpu_start_ms: Ms | None = None
    gpu_dur_ms: SpanMs | None = None
    segments: list[Raw] | None = None  # only counted


class Sample(Struct, gc=False):
    kernel: str | None = None
    t_ms: Ms | None = None
    dur_ms: SpanMs | None = None


class Pass(Struct, gc=False):
    k: Count
    kind: str | None = None
    t0_ms: Ms | None = None
    period_ms: SpanMs | None = None
    bufs: list[Buffer] = []
    shader_rows: list[Sample] = []


class Request(Struct):
    passes: list[Pass] = []
    chunk_ms: list[Ms | None] = []
    cached_prefix_tokens: Count | None = None
    counters: dict[str, Any] = {}
    events_ms: dict[str, Ms | None] = {}


class Claim(Struct, frozen=True, gc=False):
    """A node's kernel, or its placement."""

    name: str | None = None
    layer: Count | None = None
    component: str | None = None
    provenance: str | None = None


class Node(Struct, gc=False):
    i: Count
    name: str | None = None
    op: str | None = None
    fused: Count | None = None
    sg: Count | None = None
    kernel: Claim | None = None
    placement: Claim | None = None


class Graph(Struct):
    nodes: list[Node] = []


class PassToken(Struct, gc=False):
    k: Count
    token_index: Count | None = None


class PassTokens(Struct):
    items: list[PassToken] = []
    provenance: str | None = None


class Relations(Struct):
    pass_token: PassTokens = field(default_factory=PassTokens)


class Performance(Struct):
    gguf: Weights = field(default_factory=Weights)
    run: Request = field(default_factory=Request)
    graph: Graph = field(default_factory=Graph)
    relations: Relations = field(default_factory=Relations)
    provenance: str | None = None
    provenance_overrides: dict[str, str] = {}

    def provenance_of(self, pointer: str) -> str | None:
        """An override holds for everything below its JSON pointer."""
        while pointer and pointer not in self.provenance_overrides:
            pointer = pointer.rpartition("/")[0]
        return self.provenance_overrides.get(pointer, self.provenance)


class Dimensions(Struct):
    performance: Performance | None = None


class Envelope(Struct):
    captured_at: datetime | None = None
    dimensions: Dimensions = field(default_factory=Dimensions)
    app: dict[str, Any] = {}
    scenario: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    variables_provenance: dict[str, Any] = {}
