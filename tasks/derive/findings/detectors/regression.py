"""A job that has become slower. `regressions` says when that began; it lasts until the job is back at that baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import takewhile
from types import MappingProxyType

from ....display import duration, job_title, percent, shortened
from ...derivation import Narrowing
from ...regressions import BASELINE_RUNS, is_still_worse, worsening
from ...work.comparison import work_verdict
from ..detector import Detector
from ..episodes import cleared_after
from ..evidence import HEALTHY_RUNS_TO_CLOSE, Episode, History, Pass, Row, Symptom
from .unbalanced_job import ranks_that_follow_their_job

# The most telling first. Where a run has a step time, that alone says whether the job is slower.
_METRICS = {
    "step_ns": "step time",
    "busbw_gbps": "bus bandwidth",
    "compute_mean_ns": "kernel time",
    "kernel_mean_ns": "the time of one kernel",
    "allreduce_mean_ns": "all-reduce time",
}
_PARTS = {"communication": "exposed communication", "memory": "copies", "host": "idle time on the GPU"}
# Symptoms that make a run slow, and have a finding of their own.
_EXCUSES = ("late_rank", "imbalance", "bandwidth", "network_bandwidth", "fabric", "software")
_LARGE_ENOUGH_ALONE = 0.25  # A smaller change needs a second run, since one night may just be noisy.
_USUALLY = 0.75  # of a job's earlier runs. If so many were unbalanced, its baseline is too.

Track = tuple[str, str | None]  # a metric and its subject
Flags = Mapping[Track, Row]  # rows of `regressions`
_STEP: Track = ("step_ns", None)
_COMPUTE: Track = ("compute_mean_ns", None)
_WORK: Track = ("step_flops", None)


@dataclass
class _Run:
    about: Row
    values: dict[Track, float] = field(default_factory=dict)
    shares: dict[Track, float] = field(default_factory=dict)
    flags: dict[Track, Row] = field(default_factory=dict)
    excused_share: float = 0  # of its step, lost to a cause that has a finding of its own

    @property
    def day(self) -> date:
        day: date = self.about["run_date"]
        return day

    def change(self, flag: Row) -> float:
        baseline: float = flag["baseline"]
        return worsening(flag["metric"], self.values.get(_track(flag), baseline), baseline)

    def is_excused(self, flag: Row) -> bool:
        """Whether a straggler accounts for the change, with some room. Waiting can multiply a collective's time."""
        most = 1.5 * self.excused_share / max(1 - self.excused_share, 0.01) + 0.05
        return bool(self.excused_share) and (flag["metric"] == "allreduce_mean_ns" or self.change(flag) <= most)


class Regression(Detector):
    kind = "regression"
    version = 2
    history_inputs = MappingProxyType({"regressions": None, "run_metrics": Narrowing("series", ["regressions"])})

    def evidence(self, history: History) -> Iterator[Symptom]:
        for runs in _flagged_series(history):
            accepted = history.accepted[runs[0].about["cluster"], runs[0].about["job"]]
            yield from _Series(runs, accepted, history.thresholds.regression_change).symptoms()

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return len(episode.symptoms) > 1

    def headline(self, episode: Episode) -> str:
        first = episode.first.seen_on
        if not episode.is_open:
            when = f"was worse {episode.period}"
        else:
            when = f"regressed on {first}" if first == episode.last.seen_on else f"has been worse since {first}"
        return f"Job {job_title(episode.first.subject)} {when}: {episode.last.detail}."

    def action(self, episode: Episode) -> str:
        return (
            f"Find what changed on {episode.first.seen_on}: `fleetprof diff` compares a run from before with one from "
            "after. If the change is meant, `fleetprof resolve --accept` makes it the new normal."
        )


def _track(row: Row) -> Track:
    return row["metric"], row["subject"]


def _flagged_series(history: History) -> Iterator[list[_Run]]:
    """The runs of each series that has a flag, in order, with their flags and excuses."""
    metrics = history.tables["run_metrics"].sort_by([(n, "ascending") for n in ("run_date", "captured_at", "run_id")])
    columns = ["series", "run_id", "run_date", "job", "team", "cluster", "metric", "subject", "value", "share"]
    series: dict[str, dict[str, _Run]] = {}
    for row in metrics.select(columns).to_pylist():
        run = series.setdefault(row["series"], {}).setdefault(row["run_id"], _Run(row))
        run.values[_track(row)], run.shares[_track(row)] = row["value"], row["share"] or 0
    for flag in history.tables["regressions"].to_pylist():
        flagged = series.get(flag["series"], {}).get(flag["run_id"])
        if flagged and flag["metric"] in _METRICS and (_track(flag) == _STEP or _STEP not in flagged.values):
            flagged.flags[_track(flag)] = flag

    following = history.once(ranks_that_follow_their_job)
    excuses = {s.run_id: s for s in sorted(history.symptoms(*_EXCUSES), key=lambda symptom: symptom.lost_share or 1)}
    for by_id in series.values():
        run_ids = list(by_id)
        for position, run_id in enumerate(run_ids):
            if excuse := excuses.get(run_id):
                is_the_jobs = excuse.check_name == "imbalance" or (run_id, excuse.rank) in following
                earlier = [other in excuses for other in run_ids[max(position - BASELINE_RUNS, 0) : position]]
                if not (is_the_jobs and sum(earlier) > _USUALLY * len(earlier)):
                    by_id[run_id].excused_share = excuse.lost_share or 1
        yield list(by_id.values())


@dataclass
class _Series:
    runs: Sequence[_Run]
    accepted: Sequence[date]  # the dates whose level a user took for the new normal
    least_change: float

    def symptoms(self) -> Iterator[Symptom]:
        position = 0
        while position < len(self.runs):
            if flags := self._new_flags(self.runs[position]):
                symptoms, end = self._follow(position, flags)
                yield from symptoms
                position = max(position, end - 1)
            position += 1

    def _follow(self, flagged: int, flags: dict[Track, Row]) -> tuple[list[Symptom], int]:
        """One slowdown, from its onset until three healthy runs; and where the next may begin."""
        runs, start, onset = self.runs, flagged, min(flag["onset_date"] for flag in flags.values())
        while start and runs[start - 1].day >= onset and self._worst(runs[start - 1], flags):
            start -= 1
        accepted = min((day for day in self.accepted if day >= runs[start].day), default=date.max)
        found: list[Symptom] = []
        doubted: list[Symptom] = []  # One slow run, at the start or after a healthy one, may be a noisy night.
        healthy, end = 0, start
        for run in takewhile(lambda run: run.day <= accepted, runs[start:]):
            end, flags = end + 1, self._new_flags(run) | flags
            if flag := self._worst(run, flags):
                doubted.append(_symptom(run, runs[max(start - 1, 0)], flag))
                if len(doubted) > 1 or (found and not healthy):
                    found, doubted, healthy = found + doubted, [], 0
            elif self._is_healthy(run, flags):
                healthy += 1
                if not found or healthy == HEALTHY_RUNS_TO_CLOSE:
                    break
        if doubted and not healthy and (doubted[0].lost_share or 0) >= 1 - 1 / (1 + _LARGE_ENOUGH_ALONE):
            found = doubted
        later = (run for run in runs[start:] if found and run.day > found[-1].seen_on)
        cleared_at = cleared_after(Pass(run.day, 1) for run in later if self._is_healthy(run, flags))
        return [replace(symptom, cleared_at=cleared_at) for symptom in found], end

    def _new_flags(self, run: _Run) -> dict[Track, Row]:
        accepted = [day for day in self.accepted if day < run.day]
        return {
            track: flag
            for track, flag in run.flags.items()
            if all(day < flag["onset_date"] for day in accepted) and not run.is_excused(flag)
        }

    def _worst(self, run: _Run, flags: Flags) -> Row | None:
        """The most telling of the flags whose metric is still far from its baseline."""
        worse = [
            track
            for track, flag in flags.items()
            if is_still_worse(run.change(flag), flag, self.least_change) and not run.is_excused(flag)
        ]
        order = list(_METRICS).index
        return flags[min(worse, key=lambda t: (order(t[0]), -run.shares[t], t[1] or ""))] if worse else None

    def _is_healthy(self, run: _Run, flags: Flags) -> bool:
        return not run.excused_share and not flags.keys().isdisjoint(run.values) and not self._worst(run, flags)


def _symptom(run: _Run, before: _Run, flag: Row) -> Symptom:
    (metric, subject), baseline, change = _track(flag), flag["baseline"], run.change(flag)
    value = run.values[metric, subject]
    if metric == "busbw_gbps":
        detail = f"{_METRICS[metric]} is down {percent(change)}, from {baseline:.1f} to {value:.1f} GB/s"
    elif metric == "compute_mean_ns":  # Its unit means little to a reader.
        detail = f"{_METRICS[metric]} is up {percent(change)}"
    else:
        detail = f"{_METRICS[metric]} is up {percent(change)}, from {duration(baseline)} to {duration(value)}"
    if _WORK in run.values and _WORK in before.values:
        detail += f" ({work_verdict(run.values[_WORK] / before.values[_WORK], 1 + change)})"
    cause = shortened(subject, 100) if subject else metric != "allreduce_mean_ns" and _what_grew(run, before)
    weight = {"step_ns": 1.0, "compute_mean_ns": 1.0, "kernel_mean_ns": run.shares[metric, subject]}.get(metric)
    return Symptom(
        run.day,
        run.about["run_id"],
        run.about["job"],
        "regression",
        run.day,
        cluster=run.about["cluster"],
        team=run.about["team"],
        job=run.about["job"],
        detail=f"{detail}: {cause}" if cause else detail,
        lost_share=weight and weight * change / (1 + change),
        columns={"metric": metric, "metric_subject": subject, "baseline": baseline},
    )


def _what_grew(run: _Run, before: _Run) -> str | None:
    """The part of the step that grew most, or where that is compute, the kernel."""
    parts = {
        part: value - before.values.get((metric, part), 0)
        for (metric, part), value in run.values.items()
        if metric == "step_part_ns"
    }
    if (part := max(parts, key=parts.__getitem__, default=None)) in _PARTS:
        return f"{_PARTS[part]} grew by {duration(parts[part])} a step"
    now, earlier = _kernel_times(run), _kernel_times(before)
    if not now or not earlier:
        return None
    # A kernel that was not among the largest had at most the time of the least of those.
    growth = {name: time - earlier.get(name, min(earlier.values()) / 2) for name, time in now.items()}
    name, gone = max(growth, key=growth.__getitem__), sorted(earlier.keys() - now.keys(), key=earlier.__getitem__)
    if name not in earlier:
        return f"{shortened(name, 100)} " + (f"took the place of {shortened(gone[-1], 100)}" if gone else "is new")
    its_change, overall = now[name] / earlier[name] - 1, run.values[_COMPUTE] / before.values[_COMPUTE] - 1
    # One kernel is named only if it stands out from the rest, and from a night's noise of 2%.
    if its_change > max(1.15 * overall, 0.02) or len(now) == 1:
        return f"{shortened(name, 100)} takes {percent(its_change)} longer"
    return "all of its kernels are slower" if overall > 0.02 else None


def _kernel_times(run: _Run) -> dict[str, float]:
    """Each large kernel's part of the run's `compute_mean_ns`."""
    if _COMPUTE not in run.values:
        return {}
    kernels = (track for track in run.values if track[0] == "kernel_mean_ns" and run.shares[track])
    return {track[1] or "": run.shares[track] * run.values[_COMPUTE] for track in kernels}


DETECTOR = Regression()
