"""vLLM's layerwise profile: GPU time by module, for a prefill step and decode steps, as a log or as JSON."""

import re
from datetime import tzinfo
from statistics import median

from .....schemas.models import MODEL_TENSORS
from ...content import Content, Head
from ...contract import About, Capture, Reader, Reading, Shard
from ...placement import zone_note
from ...tensors import Tensor, decode_step_bytes, tensor_table
from .export import read_export
from .facts import step_tables
from .text import HEADER, Log
from .tree import Profile, Step, Tree
from .weights import model_tensors

_EXPORT_KEYS = ('"summary_stats"', '"model_stats"', '"torch_cuda_version"', '"prefill"', '"context"')
_CSV_HEADINGS = ("cuda_time_us,pct_cuda_time", "cuda_time_us;pct_cuda_time")
_CSV_ONLY = "vLLM's CSV export leaves out the tree, so modules cannot be told from what they hold: export with `--json`"
_NO_ROWS = "the vLLM profile has no rows: profile with `--enforce-eager`, and with the engine in the same process"
_BATCH_SETTINGS = ("prompt_len", "batch_size", "tensor_parallel_size", "pipeline_parallel_size", "quantization")
_OLD_NAMES = {"model_name": "model", "num_gpus": "tensor_parallel_size", "quant_method": "quantization"}


def _is_export(head: Head) -> bool:
    return any(key in head.opening for key in _EXPORT_KEYS) and '"cuda_time_us":' in head.text


_ALL_REDUCE = re.compile(r"(?<!warp)(?<!block)all_?reduce|cross_device_r", re.IGNORECASE)


def _is_csv(head: Head) -> bool:
    return any(headings in head.opening for headings in _CSV_HEADINGS)


def _recognises(head: Head) -> bool:
    at = head.text.find("| cuda_time_us") if head.holds("| cuda_time_us") else -1
    return (
        (at >= 0 and bool(HEADER.search(head.text, max(at - 1000, 0), at + 200))) or _is_export(head) or _is_csv(head)
    )


def _read(content: Content) -> Reading:
    if _is_export(content.head):
        profile, problems = read_export(content)
        profiles, layout = [profile] if profile.steps else [], "JSON export"
    else:
        log = Log(content.text, content.timezone)
        profiles, problems, layout = log.profiles, log.problems, "log"
    if not profiles:
        return Reading([], problems or [_CSV_ONLY if _is_csv(content.head) else _NO_ROWS])
    captures = [_capture(profile) for profile in profiles]
    if len(captures) > 1:
        for number, capture in enumerate(captures, 1):
            capture.about.name = f"profile-{number}"
    notes = _notes(profiles, captures, content.timezone)
    return Reading(captures, problems, [f"vLLM layerwise {layout}, times in µs", *notes])


def _notes(profiles: list[Profile], captures: list[Capture], zone: tzinfo) -> list[str]:
    notes = ["copies and memsets are in `module_times`, and not among the kernels"]
    if any(profile.captured_at for profile in profiles):
        notes.append(zone_note(zone))
    if not all(MODEL_TENSORS.name in capture.tables for capture in captures):
        notes.append("no weights were read: they need a model table, taken with `--enforce-eager`")
    if any(capture.about.weight_bytes for capture in captures):
        notes.append("weight bandwidth takes the unlisted LM head to be as large as the embedding")
    return notes


def _capture(profile: Profile) -> Capture:
    for step in profile.steps:
        if step.model and step.summary and step.summary.is_whole:
            step.model.lengthen_names(step.summary)
    about, tables = _about(profile), step_tables(profile.steps)
    about.step_ns = _decode_ns(profile.steps)
    firsts = {step.phase: step.model for step in reversed(profile.steps) if step.model}
    weights = {tree: model_tensors(tree) for tree in firsts.values()}
    # Prefill may run modules that decode does not, such as a vision tower.
    fullest = max(weights, key=lambda tree: (tree.is_whole, len(weights[tree])), default=None)
    if fullest and weights[fullest]:
        tables[MODEL_TENSORS.name] = tensor_table(weights[fullest])
        about.shard = _shard(about, fullest, weights[fullest])
    decode = firsts.get("decode")
    if decode and decode.is_whole and any(tensor.tower for tensor in weights[decode]):
        about.weight_bytes = decode_step_bytes(weights[decode])
    if about.weight_bytes and about.step_ns:
        about.weight_bandwidth_gbps = about.weight_bytes / about.step_ns
    return Capture(about, tables)


def _about(profile: Profile) -> About:
    stated = {key: value for key, value in profile.settings.items() if value not in ("None", "")}
    settings = {_OLD_NAMES[key]: value for key, value in stated.items() if key in _OLD_NAMES}
    settings |= {key: value for key, value in stated.items() if key not in _OLD_NAMES}
    sizes = [_size(settings, key) for key in ("tensor_parallel_size", "pipeline_parallel_size")]
    return About(
        model=settings.pop("model", None),
        gpu_name=settings.pop("gpu_name", None),
        captured_at=profile.captured_at,
        world_size=sizes[0] and sizes[0] * (sizes[1] or 1),
        batch_settings={key: settings.pop(key) for key in _BATCH_SETTINGS if key in settings},
        attributes=settings,
    )


def _size(settings: dict[str, str], key: str) -> int | None:
    value = settings.get(key, "")
    return int(value) or None if value.isdecimal() and len(value) < 7 else None


def _decode_ns(steps: list[Step]) -> int | None:
    """Median GPU time of the decode steps that ran the first one's batch."""
    decodes = [step for step in steps if step.phase == "decode"]
    times = [step.best.total_ns for step in decodes if step.sequences == decodes[0].sequences and step.best.is_whole]
    return round(median(times)) or None if times else None


def _shard(about: About, tree: Tree, tensors: list[Tensor]) -> Shard:
    ranks = _size(about.batch_settings, "tensor_parallel_size")
    kernels = {node.name for node in tree.nodes if node.kind == "kernel"}
    gaps = []
    if not tree.is_whole:
        gaps.append("the model table is cut or has lost rows")
    if not any(tensor.tower for tensor in tensors):
        gaps.append("the profile lists no layers")
    if any(tensor.shape is None for tensor in tensors):
        gaps.append("names were cut, and shapes with them (the JSON export has them whole)")
    if (_size(about.batch_settings, "pipeline_parallel_size") or 1) > 1:
        gaps.append("it is one pipeline stage")
    if ranks is None and any(map(_ALL_REDUCE.search, kernels)):
        gaps.append("the step has all-reduces, so these are the weights of one rank among an unstated number")
    if all(tensor.component != "output" for tensor in tensors):
        gaps.append("vLLM lists no LM head, which is missing unless it is tied to the embedding")
    return Shard(tensor_parallel_size=ranks, missing="; ".join(gaps) or None)


READER = Reader("vllm_layerwise", 1, "vllm", _recognises, _read)
