"""What each kind of episode is called, how sure it is, and what to do about it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from statistics import median
from typing import NamedTuple

from ...display import counted, percent, shortened
from .episodes import Episode, Passes, Symptom

_CAUSES = {"slow_kernels": ": its kernels run slowly", "late_host": ": its host launches work late"}
_IDLE_CAUSES = {
    "data_loading": (" while it loads data", "Give its data loader more workers, or prefetch."),
    "garbage_collection": (" while it collects garbage", "Collect by hand, on all ranks in the same step."),
    "synchronization": (" while it synchronises", "Remove calls such as `.item()` from the step."),
    "kernel_launches": (" while it launches small kernels", "Use CUDA graphs, `torch.compile` or larger batches."),
}
_RUNS_TO_CONFIRM = 3


class Worded(NamedTuple):
    kind: str
    is_confirmed: bool
    headline: str
    action: str


def of_node(episode: Episode, passes: Passes) -> Worded:
    late, faults, hangs = episode.of("straggler"), episode.of("snapshot", "xid"), episode.of("culprit")
    slow = episode.of("bandwidth")
    kind = "slow_node" if late or slow else "gpu_fault" if faults else "hanging_node" if hangs else "failed_benchmark"
    main, *others = _node_clauses(episode)
    headline = f"Node {shortened(episode.first.subject)} {main[0]}, {_period(episode)}{main[1]}."
    headline += "".join(f" It also {clause}{cause}." for clause, cause in others)
    # One job alone may be uneven work, unless the node kept up before.
    was_fine = passes.between(episode.first.subject, ["straggler"], date.min, episode.first.run_date)
    is_confirmed = bool(
        faults
        or _count(late + hangs, "job") > 1
        or (late and slow)
        or (was_fine and _count(late, "run_id") >= _RUNS_TO_CONFIRM)
        or _count([symptom for symptom in slow if not symptom.is_shared], "run_date") > 1
    )
    if is_confirmed:
        gpu = next((f"GPU {symptom.gpu}" for symptom in reversed(faults + late) if symptom.gpu), "its GPUs")
        action = f"Drain it, and have {gpu if faults or late else 'its links'} checked."
    elif late:
        action = (
            "One job cannot tell a slow node from uneven work: run nccl-tests or another job there before draining."
        )
    else:
        action = "Run nccl-tests on this node alone before draining it."
    return Worded(kind, is_confirmed, headline, action)


def _node_clauses(episode: Episode) -> Iterator[tuple[str, str]]:
    """What it did, and any cause; the most telling first."""
    if late := episode.of("straggler"):
        last, jobs, runs = late[-1], _count(late, "job"), counted(_count(late, "run_id"), "run")
        held = (
            f"held back {jobs} different jobs"
            if jobs > 1
            else f"(rank {last.rank}) held back job {shortened(last.job)}"
        )
        yield f"{held} in {runs}", _CAUSES.get(last.detail or "", "")
    for faults in filter(None, (episode.of("snapshot"), episode.of("xid"))):
        # The straggler's own GPU says most.
        last = max(faults, key=lambda fault: (bool(late) and fault.gpu == late[-1].gpu, fault.run_date))
        gpus = _count([fault for fault in faults if fault.run_date == last.run_date], "gpu")
        yield f"has a fault on GPU {last.gpu}" + f" and {gpus - 1} more" * (gpus > 1), f": {last.detail}"
    if hangs := episode.of("culprit"):
        yield f"caused a hang in {counted(_count(hangs, 'job'), 'job')}", ""
    if slow := episode.of("bandwidth"):
        yield f"fell to {slow[-1].detail}", ""
    if failed := episode.of("benchmark"):
        yield f"took part in {counted(_count(failed, 'run_id'), 'nccl-tests run')} that failed or gave wrong values", ""


def _regression(episode: Episode) -> Worded:
    first, last = episode.first.run_date, episode.last.run_date
    if episode.is_open:
        when = f"regressed on {first}" if first == last else f"has been worse since {first}"
    else:
        when = f"was worse {_period(episode)}"
    action = (
        f"Find what changed on {first}: `fleetprof diff` compares a run from before with one from after. "
        "If the change is meant, `fleetprof resolve --accept` makes it the new normal."
    )
    return Worded("regression", len(episode.symptoms) > 1, f"{_job(episode)} {when}: {episode.last.detail}.", action)


def _unbalanced(episode: Episode) -> Worded:
    ranks = sorted({symptom.rank or 0 for symptom in episode.of("follows_job")})
    which = f"rank {ranks[0]} is" if len(ranks) == 1 else f"ranks {_listed(ranks)} are"
    how = (
        f"its {which} late on whichever node {'it runs' if len(ranks) == 1 else 'they run'}"
        if ranks
        else episode.last.detail
    )
    action = "Even out the work between its ranks, stages or batches. The hardware is not at fault."
    return Worded("unbalanced_job", False, f"{_job(episode)} is unbalanced: {how}, {_period(episode)}.", action)


def _slow_rank(episode: Episode) -> Worded:
    last, ranks = episode.last, sorted({symptom.rank or 0 for symptom in episode.symptoms})
    headline = (
        f"Rank{'s' * (len(ranks) > 1)} {_listed(ranks)} held back job {shortened(last.subject)} in "
        f"{counted(_count(episode.symptoms, 'run_id'), 'run')}, {_period(episode)}{_CAUSES.get(last.detail or '', '')}."
    )
    action = "Its reports name no machine. Keep the job's log beside them, or map its ranks or pods under [hosts]."
    return Worded("slow_rank", False, headline, action)


def _idle(episode: Episode) -> Worded:
    share = percent(median(symptom.lost_share or 0 for symptom in episode.symptoms))
    cause, action = _IDLE_CAUSES.get(episode.last.detail or "", ("", "Look at the host's threads in its trace."))
    headline = f"{_job(episode)} leaves its GPUs idle for {share} of a step{cause}, {_period(episode)}."
    return Worded("idle_gpus", False, headline, action)


def _sockets(episode: Episode) -> Worded:
    headline = f"{_job(episode)} sends NCCL's traffic between hosts over sockets, {_period(episode)}."
    action = "Give its container the network's devices and NCCL's plug-in, and look for `NET/IB` in its log."
    return Worded("socket_fallback", True, headline, action)


def _hang(episode: Episode) -> Worded:
    of_last = [symptom for symptom in episode.symptoms if symptom.run_id == episode.last.run_id]
    culprits = [f"{s.rank} on {shortened(s.node)}" if s.node else s.rank for s in of_last if s.rank is not None]
    who = (
        f"rank{'s' * (len(culprits) > 1)} {_listed(culprits)} kept the others waiting"
        if culprits
        else "the evidence names no culprit"
    )
    action = (
        "Look at that rank's log and GPU."
        if culprits
        else "Turn on PyTorch's flight recorder: its dumps can name the rank."
    )
    runs = _count(episode.symptoms, "run_id")
    return Worded(
        "hang", runs > 1, f"{_job(episode)} hung in {counted(runs, 'run')}, {_period(episode)}: {who}.", action
    )


OF_JOB: dict[str, Callable[[Episode], Worded]] = {
    "regression": _regression,
    "unbalanced_job": _unbalanced,
    "slow_rank": _slow_rank,
    "idle_gpus": _idle,
    "socket_fallback": _sockets,
    "hang": _hang,
}


def _job(episode: Episode) -> str:
    return f"Job {shortened(episode.first.subject)}"


def _period(episode: Episode) -> str:
    first, last = episode.first.run_date, episode.last.run_date
    return f"on {last}" if first == last else f"from {first} to {last}"


def _count(symptoms: Sequence[Symptom], field: str) -> int:
    return len({getattr(symptom, field) for symptom in symptoms})


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:4])) + f" and {len(items) - 4:,} more" * (len(items) > 4)
