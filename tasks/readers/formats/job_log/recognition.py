"""Whether a file is a job's log. Every file is asked, so a pattern is tried only where its marker occurs."""

import re
from collections.abc import Mapping
from itertools import islice

from ....log_patterns import LogPatterns, any_of
from ...content import Head
from ...log_text import line_before
from ...search import Searchable
from . import trainer
from .containers import printed_text
from .lines import Lines
from .pytorch_lines import TIMEOUT_MARKERS
from .signatures import LAUNCHERS


def _compiled(signs: Mapping[str, str]) -> dict[str, re.Pattern[str]]:
    """Each marker, followed by its pattern."""
    return {marker: re.compile(re.escape(marker) + rest, re.M) for marker, rest in signs.items()}


_STEP_SIGNS = _compiled(
    {
        "elapsed time per iteration (": r"m?s\): +\d",
        "using world size: ": r"\d",
        "train_step_timing in s": r"[:=] ?\d",
        " - INFO - ": r"(?:\x1b\S{0,20}m)?(?:step: *\d|Training starts at)",
        "completed step: ": r"\d",
        ":::MLLOG {": "",
        "ms step_avg:": r"\d",
        "RunningAvgSamplesPerSec=": r"\d",
        "] step=": r"\d+, skipped=",
        "it/s": r"(?<=\dit/s)(?:[\],]| +v_num)",
        "s/it": r"(?<=\ds/it)[\],]",
        "batch/s": r"(?<=\dbatch/s)[\],]",
        "s/batch": r"(?<=\ds/batch)[\],]",
        "step/s": r"(?<=\dstep/s)[\],]",
        "s/step": r"(?<=\ds/step)(?:[\],]| - )",
        "ms/step - ": "",
        "  max mem: ": r"\d",
        "{'loss': ": r"'?\d[^\n]{0,300}'epoch': ",
        "{'train_runtime': ": r"'?\d",
    }
)
_LOSS = re.compile(r"oss\D{0,20}\d+\.\d")
_COUNTER = re.compile(r"(?i)(?:step|it|iter|iteration|itr|batch|update|epoch|train)s?\W{1,12}\d|\d\] ?\[ *\d+/")
_LEAST_STEP_LINES = 3
_MOST_TRIES = 200

# A doctest's traceback has no frame, or only that of `<stdin>`. The package rich colours each part of a frame.
_FRAME = r'File (?!"<stdin)[^\n,]{0,400}, line \d|\.py\S{0,20}:\S{0,20}\d'
_ENDING_SIGNS = _compiled(
    {
        "Traceback (most recent call last)": rf"(?s:.{{0,2000}}?)(?:{_FRAME})",
        '", line ': r'(?<!<stdin>", line )\d+, in \S+\n(?:.*\n){0,3}.{0,60}[a-z]Error: ',  # a traceback's end alone
        "]: RuntimeError: ": r"(?<=\d\]: RuntimeError: )",
        "RuntimeError: ": r"(?:DataLoader worker \(pid\S* \d|NCCL (?:error|communicator))",
        "exitcode  : ": r"-?\d+ \(pid: \d",
        "Unexpected result ": r"\S+ (?:on rank \d|\(message=)",
        " received at time=": r"\d",
        ": this job is ": r"(?:timed-out|preempted)\.$",
        " CANCELLED ": r"(?:AT [\dT:-]+ |DUE TO [A-Z ]+\*\*\*)",
        "slurmstepd": r"(?:-\S+)?: error: ",
        "srun: error: ": r"(?:\S+: task|Node failure on )",
        ": line ": rf"\d+: (?: *\d+ (?:Killed|Segm|Aborted|Bus error)|{LAUNCHERS}: command not|syntax error near)",
        "slurm_script: line ": r"\d+: ",
        "Killed": r"(?:(?<=[\n\]]Killed)|(?<=[\dZF] Killed))\s*\Z",
        "Error: [Errno ": r"\d+\] ",
        "] Check failed: ": "",
        "an illegal memory access was encountered": "",
        "Out of memory while trying to allocate ": r"\d",
        "command terminated with exit code ": r"\d",
        "HYDRA_FULL_ERROR=1 for": "",
        "ExecuteUserScriptError:": r"\s",
        " died from signal ": r"\d",
        " oom_kill event": "",
        "Sender: LSF System": "",
        "job killed ": r"(?:after reaching LSF|by owner)",
        "=>> PBS: job killed: ": "",
        "failed (exitcode: ": r"-?\d",
        " death signal, shutting down workers": "",
        "exits with return code = ": r"-?\d",
        ".py: error: ": r"(?:unrecognized arg|the following arg|argument )",
        ": can't open file '": "",
        "CUDA out of memory. Tried to allocate ": r"\d",
        ": CUDA error: ": r"(?:(?<=Error: CUDA error: )|(?<=exception: CUDA error: ))",
        "terminate called after throwing an instance of '": "",
        "Fatal Python error: ": r"\w[\w ]*$",
        "(core dumped)": r"(?<=[ t] \(core dumped\))(?:\s*$| +(?:python|torchrun|srun))",
        " Killed  ": r" *(?:python|torchrun|srun)",
        "] Caught signal ": r"\d",
        "=   BAD TERMINATION OF ONE OF": "",
        " detected that one or more processes exited with non-zero": "",
        "Worker exit type: SYSTEM_ERROR": "",
        " exited on signal ": r"\d",
    }
)
_GPU_ERROR = re.compile(
    r"uncorrectable (?:ECC error encountered|NVLink error detected)|CUDA_ERROR_(?:ECC|NVLINK)_UNCORRECTABLE"
    r"|cudaError(?:ECC|Nvlink)Uncorrectable|hipErrorECCNotCorrectable"
)


def has_nccl_lines(head: Head) -> bool:
    log = printed_text(head)
    if log.holds("] NCCL INFO ", " NCCL WARN ", *TIMEOUT_MARKERS) and log.holds("NCCL"):
        return True
    return log.holds("correctable", "CORRECTABLE", "NotCorrectable") and bool(_GPU_ERROR.search(log.text))


def has_steps(head: Head) -> bool:
    log = printed_text(head)
    if trainer.is_state(head) or _shows_any(log, _STEP_SIGNS):
        return True
    losses = islice(_LOSS.finditer(log.text), _MOST_TRIES) if log.holds("loss", "Loss") else ()
    lines = {
        line_before(log.text, loss.end()) + log.text[loss.end() : loss.end() + 400].partition("\n")[0]
        for loss in losses
    }
    return sum(bool(_COUNTER.search(line)) for line in lines) >= _LEAST_STEP_LINES


def has_ending(head: Head) -> bool:
    return _shows_any(printed_text(head), _ENDING_SIGNS)


def matches_any(head: Head, given: LogPatterns) -> bool:
    return bool(given.patterns and Lines.of(printed_text(head).text).match(any_of(given.patterns)).any())


def _shows_any(log: Searchable, signs: Mapping[str, re.Pattern[str]]) -> bool:
    return any(signs[marker].search(log.text) for marker in log.may_hold(tuple(signs))) if log.text else False
