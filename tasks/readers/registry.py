"""The formats that fleetprof reads: modules of this package that define `READER`, and plug-ins."""

from importlib import import_module

from ...schemas import tables
from ..plugins import plugged_in
from .contract import Reader

_MODULES = (
    "flight_recorder",
    "gguf",
    "inductor_ledger",
    "kernel_log",
    "kineto",
    "llm_lab",
    "nccl_inspector",
    "nccl_log",
    "nccl_tests",
    "ncu",
    "nsys_sqlite",
    "nsys_stats",
    "nvidia_smi",
    "rocpd",
    "rocprof",
    "sacct",
    "safetensors",
    "training_log",
    "vllm_layerwise",
)

READERS: dict[str, Reader] = {name: import_module(f".{name}", __package__).READER for name in _MODULES}
READERS |= {reader.format: reader for reader in plugged_in("fleetprof.readers", Reader)}

_PLUGGED_FACTS = tuple(facts for reader in READERS.values() for facts in reader.facts)
PUBLISHED_FACTS = (*tables.PUBLISHED_FACTS, *(facts for facts in _PLUGGED_FACTS if not facts.is_internal))
FACTS = tables.FACTS | {facts.name: facts for facts in _PLUGGED_FACTS}
