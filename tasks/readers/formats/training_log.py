"""The step times that Megatron-LM, NeMo and torchtitan print."""

import math
import re
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from ....schemas.job_evidence import STEP_PERIODS
from ....schemas.steps import LOGGED_STEPS
from ..content import Content, Head
from ..contract import About, Capture, Reader, Reading
from ..log_text import COLOUR, SchedulerIds, line_before, log_blocks, text_of
from ..placement import moment_in

_MOST_STEPS = 2_000_000
_MOST_RANKS = 10**7
_LONGEST_STEP_SECONDS = 86_400
_RESTART_SECONDS = 30  # more than ranks' clocks and prints differ by
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?(?:[eE][-+]?\d\d?)?"

# Each time is followed by what must come after it, so that a cut line gives none.
_MEGATRON = re.compile(
    rf"iteration {{1,9}}(\d{{1,9}})/ {{0,9}}\d{{1,12}} \|(?:[^|\n]{{0,80}}+\|){{0,6}}?"
    rf" elapsed time per iteration \((m?)s\): {{1,9}}({_NUMBER})(?:/| )"  # Primus adds `/the mean so far`.
)
_NEMO = re.compile(rf"global_step: (\d{{1,9}}) \|(?:[^|\n]{{0,80}}+\|){{0,20}}? train_step_timing in s: ({_NUMBER})\s")
_NEMO_BAR = re.compile(
    rf"global_step=({_NUMBER}),(?:[^,\n]{{0,80}}+,){{0,20}}? train_step_timing in s=({_NUMBER})[,\]]"
)
_BAR_COUNTER = re.compile(r"(\d{1,9})/\d{1,9} \[")
_TITAN = re.compile(rf"INFO - (?:(?:{COLOUR})?step: {{0,9}}(\d{{1,9}}) {{1,9}}(?:{COLOUR})?loss:|Training starts at)")
_FRAMEWORKS = {
    "Megatron-LM": ("elapsed time per iteration", _MEGATRON),
    "NeMo 2": ("train_step_timing in s:", _NEMO),
    "NeMo 1": ("train_step_timing in s=", _NEMO_BAR),
    "torchtitan": (" - INFO - ", _TITAN),
}
_WORLD_SIZE = re.compile(r"using world size: (\d{1,7}),|processes registered\. Starting with (\d{1,7}) processes")
_SETTINGS = {
    name: re.compile(rf"{spelled}(?<![\w-]{spelled})(?: \.{{2,80}}|:)? {{1,9}}(\d{{1,9}})[\s,]")
    for name in (
        *("global_batch_size", "micro_batch_size", "seq_length", "num_layers", "hidden_size"),
        *("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"),
        *("local_batch_size", "gradient_accumulation_steps"),
    )
    for spelled in [name.replace("_", "[_ ]")]
}
_SETTINGS |= {
    "sequence_length": re.compile(r", (?:sequence|maximum context) length (\d{1,9}),"),
    "tokens_per_step": re.compile(r", (\d{1,12}) tokens per train step"),
    "tokens_per_rank": re.compile(r" (\d{1,12}) tokens per DP rank"),
    "parameters": re.compile(r"size: ([\d,]{1,20}) total parameters"),
}
# torchtitan lists its mesh's names and then their sizes, or, in later versions, each name with its size.
_LISTED_MESH = re.compile(r"-D device mesh with \[([\w', ]{0,200})\], \[([\d, ]{0,80})\]")
_NAMED_MESH = re.compile(r"device mesh with parallelism: ((?:\w{1,20}=\d{1,7}(?:, )?){1,12})")
_EXPERT_DIMENSIONS = ("ep", "etp")  # These use the other dimensions' GPUs again.

Step = tuple[int, float]  # its number, and seconds


def _recognises(head: Head) -> bool:
    log = text_of(head)
    return any(log.holds(marker) and pattern.search(log.text) for marker, pattern in _FRAMEWORKS.values()) or (
        log.holds("using world size: ") and bool(_WORLD_SIZE.search(log.text))
    )


class _Steps:
    """One framework's: a log that holds two prints the same steps twice."""

    def __init__(self) -> None:
        self.framework: str | None = None
        self.chunks: list[np.ndarray[tuple[int, ...], np.dtype[np.float64]]] = []
        self.count = 0
        self.moments: list[datetime] = []
        self._latest: tuple[int, datetime] | None = None  # torchtitan's

    def scan(self, block: str) -> None:
        for name, (marker, pattern) in _FRAMEWORKS.items():
            if self.framework in (None, name) and marker in block and (first := pattern.search(block)):
                self.framework = name
                # The block's first and last step lines are enough to tell when the job ran.
                tail = [*pattern.finditer(block, max(block.rfind(marker) - 4096, 0))][-1:]
                self.moments += filter(None, (moment_in(line_before(block, line.start())) for line in (first, *tail)))
                if self.count <= _MOST_STEPS and (steps := list(self._steps_in(block))):
                    self.chunks.append(np.array(steps, np.float64))
                    self.count += len(steps)

    def _steps_in(self, block: str) -> Iterator[Step]:
        if self.framework == "Megatron-LM":
            return ((int(step), float(time) / (1000 if ms else 1)) for step, ms, time in _MEGATRON.findall(block))
        if self.framework == "NeMo 2":
            return ((int(step), float(time)) for step, time in _NEMO.findall(block))
        if self.framework == "NeMo 1":
            return ((_unrounded(found, block), float(found[2])) for found in _NEMO_BAR.finditer(block))
        return self._between_lines(block)

    def _between_lines(self, block: str) -> Iterator[Step]:
        """torchtitan prints no step time, and every rank may print each step."""
        for found in _TITAN.finditer(block):
            if found[1] is None:
                self._latest = None
                continue
            step, latest = int(found[1]), self._latest
            if latest and step == latest[0]:
                continue
            if moment := moment_in(line_before(block, found.start(), 80).replace(",", ".")):
                seconds = (moment - latest[1]).total_seconds() if latest else 0
                if latest and step > latest[0]:
                    yield step, seconds / (step - latest[0])
                if not latest or step > latest[0] or seconds > _RESTART_SECONDS:
                    self._latest = step, moment


def _unrounded(found: re.Match[str], block: str) -> int:
    """A bar shows step 2003 as `2e+3`. Its own counter is one ahead, in the first epoch."""
    step = min(float(found[1]), 1e12)
    counter = _BAR_COUNTER.search(line_before(block, found.start())) if "e" in found[1] else None
    return int(counter[1]) - 1 if counter and abs(int(counter[1]) - step) < step / 100 else int(step)


def _read(content: Content) -> Reading:
    found, ids = _Steps(), SchedulerIds()
    for block in log_blocks(content):
        found.scan(block)
        ids.scan(block)
    rows = np.concatenate([np.empty((0, 2)), *found.chunks])[:_MOST_STEPS]
    rows = rows[(rows[:, 1] > 0) & (rows[:, 1] < _LONGEST_STEP_SECONDS)]
    if not len(rows):
        return Reading([], ["it times no step: the job ended before one, or torchtitan logged only one"])
    # After a restart the numbers go back, and a step's last attempt is the one that counted.
    numbers, last = np.unique(rows[::-1, 0].astype(np.int64), return_index=True)
    durations = np.round(rows[::-1, 1][last] * 1e9).astype(np.int64)
    start = text_of(content.head).text
    settings = {name: stated[1] for name, pattern in _SETTINGS.items() if (stated := pattern.search(start))}
    world = _WORLD_SIZE.search(start)
    world_size = int(world[1] or world[2]) if world else None
    if mesh := _mesh(start):
        settings["mesh"] = ", ".join(f"{name}={size}" for name, size in sorted(mesh.items()) if size > 1)
        gpu_count = math.prod(size for name, size in mesh.items() if name not in _EXPERT_DIMENSIONS)
        world_size = world_size or (gpu_count if 0 < gpu_count < _MOST_RANKS else None)
    about = About(
        captured_at=min(found.moments, default=None),
        ended_at=max(found.moments, default=None),
        world_size=world_size,
        step_ns=int(np.median(durations[1:])) if len(durations) > 2 else None,  # the first is warm-up
        batch_settings=settings,
        attributes={"framework": found.framework or ""},
        scheduler_id=ids.sole,
    )
    tables = {LOGGED_STEPS.name: LOGGED_STEPS.read.from_columns(step=numbers, duration_ns=durations)}
    problems, notes = [], [f"{found.framework}'s step lines"]
    if found.count > _MOST_STEPS:
        problems.append(f"only its first {_MOST_STEPS:,} step lines are read: rotate the log")
    if times := [int(moment.timestamp()) * 10**9 for moment in found.moments]:
        tables[STEP_PERIODS.name] = STEP_PERIODS.read.from_columns(
            first_step_ns=[min(times)], last_step_ns=[max(times)]
        )
        notes.append("times of day with no zone were taken as UTC")
    return Reading([Capture(about, tables)], problems, notes)


def _mesh(text: str) -> dict[str, int]:
    """The size of each dimension of torchtitan's parallelism."""
    if named := _NAMED_MESH.search(text):
        return {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", named[1])}
    if listed := _LISTED_MESH.search(text):
        return dict(zip(re.findall(r"\w+", listed[1]), map(int, re.findall(r"\d+", listed[2])), strict=False))
    return {}


READER = Reader("training_log", 2, "log", _recognises, _read, is_log=True)
