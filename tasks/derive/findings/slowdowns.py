"""Follows each flagged series against the baseline that it had before, so that no slowdown becomes the new normal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa

from ...display import duration, percent, shortened
from ..regressions import BASELINE_RUNS
from .episodes import HEALTHY_RUNS_TO_CLOSE, Row, Symptom

# The most telling first. Where a run has a step time, that alone says whether the job is slower.
_METRICS = {
    "step_ns": "step time",
    "busbw_gbps": "bus bandwidth",
    "compute_mean_ns": "kernel time",
    "kernel_mean_ns": "the time of one kernel",
    "allreduce_mean_ns": "all-reduce time",
}
_PARTS = {"communication": "exposed communication", "memory": "copies", "host": "idle time on the GPU"}
_LARGE_ENOUGH_ALONE = 0.25  # A smaller change needs a second run, since one night may just be noisy.

Track = tuple[str, str | None]  # a metric and its subject


class Explanation(NamedTuple):
    """A straggler or a slow node in the run."""

    lost_share: float
    is_the_jobs: bool


@dataclass
class _Run:
    run_id: str
    day: date
    job: str
    values: dict[Track, float] = field(default_factory=dict)
    shares: dict[Track, float] = field(default_factory=dict)
    flags: dict[Track, Row] = field(default_factory=dict)
    excused_share: float = 0  # of its step, lost to a cause that has a finding of its own

    def change(self, track: Track, baseline: float) -> float:
        """Positive where it is worse."""
        return (self.values.get(track, baseline) / baseline - 1) * (-1 if track[0] == "busbw_gbps" else 1)

    def is_excused(self, track: Track, baseline: float) -> bool:
        """Whether a straggler accounts for the change. Waiting for one can multiply a collective's time."""
        most = 1.5 * self.excused_share / max(1 - self.excused_share, 0.01) + 0.05
        return bool(self.excused_share) and (track[0] == "allreduce_mean_ns" or self.change(track, baseline) <= most)


@dataclass
class Slowdowns:
    least_change: float
    explanations: Mapping[str, Explanation]  # by run
    accepted: Mapping[str, Sequence[date]]  # by job, the dates whose level a user took for the new normal
    symptoms: list[Symptom] = field(default_factory=list)
    passes: list[tuple[str, str, date, int]] = field(default_factory=list)

    def follow(self, flags: pa.Table, metrics: pa.Table) -> None:
        in_order = metrics.sort_by([(name, "ascending") for name in ("run_date", "captured_at", "run_id")])
        columns = ["series", "run_id", "run_date", "job", "metric", "subject", "value", "share"]
        series: dict[str, dict[str, _Run]] = {}
        for row in in_order.select(columns).to_pylist():
            runs = series.setdefault(row["series"], {})
            run = runs.setdefault(row["run_id"], _Run(row["run_id"], row["run_date"], row["job"]))
            run.values[row["metric"], row["subject"]] = row["value"]
            run.shares[row["metric"], row["subject"]] = row["share"] or 0
        for row in flags.to_pylist():
            own = series.get(row["series"], {}).get(row["run_id"])
            if (
                own
                and row["metric"] in _METRICS
                and (row["metric"] == "step_ns" or ("step_ns", None) not in own.values)
            ):
                own.flags[row["metric"], row["subject"]] = row
        for runs in series.values():
            self._follow(list(runs.values()))

    def _follow(self, runs: Sequence[_Run]) -> None:
        for position, run in enumerate(runs):
            earlier = [own.run_id in self.explanations for own in runs[max(position - BASELINE_RUNS, 0) : position]]
            cause = self.explanations.get(run.run_id)
            # A job that was unbalanced all along is so in its baseline too.
            if cause and not (cause.is_the_jobs and sum(earlier) > 0.75 * len(earlier)):
                run.excused_share = cause.lost_share
        position = 0
        while position < len(runs):
            flags = self._new_flags(runs[position])
            position = self._follow_one(runs, position, flags) if flags else position + 1

    def _follow_one(self, runs: Sequence[_Run], flagged: int, flags: dict[Track, Row]) -> int:
        """From before the first flag until three healthy runs. Returns where the next slowdown may begin."""
        start, onset = flagged, min(flag["onset_date"] for flag in flags.values())
        while start and runs[start - 1].day >= onset and self._worst(runs[start - 1], flags):
            start -= 1
        accepted = min((day for day in self.accepted.get(runs[0].job, ()) if day >= runs[start].day), default=date.max)
        found: list[Symptom] = []
        doubted: list[Symptom] = []  # One slow run, at the start or after a healthy one, may be a noisy night.
        healthy, end = 0, start
        for run in takewhile(lambda run: run.day <= accepted, runs[start:]):
            end, flags = end + 1, self._new_flags(run) | flags
            if track := self._worst(run, flags):
                doubted.append(_symptom(run, runs[max(start - 1, 0)], track, flags[track]["baseline"]))
                if len(doubted) > 1 or (found and not healthy):
                    found, doubted, healthy = found + doubted, [], 0
            elif not run.excused_share and not flags.keys().isdisjoint(run.values):
                healthy += 1
                if not found or healthy == HEALTHY_RUNS_TO_CLOSE:
                    break
        if doubted and not healthy and (doubted[0].lost_share or 0) >= 1 - 1 / (1 + _LARGE_ENOUGH_ALONE):
            found = doubted
        self.symptoms += found
        # A few more than it takes, since those of the last slow run's own date do not count.
        later = runs[start : end + BASELINE_RUNS] if found else ()
        self.passes += [
            (r.job, "regression", r.day, 1) for r in later if not (r.excused_share or self._worst(r, flags))
        ]
        return max(end, flagged + 1)

    def _new_flags(self, run: _Run) -> dict[Track, Row]:
        accepted = [day for day in self.accepted.get(run.job, ()) if day < run.day]
        return {
            track: flag
            for track, flag in run.flags.items()
            if all(day < flag["onset_date"] for day in accepted) and not run.is_excused(track, flag["baseline"])
        }

    def _worst(self, run: _Run, flags: Mapping[Track, Row]) -> Track | None:
        """The most telling of the flagged metrics that are still far from their baseline."""
        worse = [
            track
            for track, flag in flags.items()
            if run.change(track, flag["baseline"])
            >= min(self.least_change, max(abs(flag["change"]) / 2, 3 * flag["noise"]))
            and not run.is_excused(track, flag["baseline"])
        ]
        return min(worse, key=lambda own: (list(_METRICS).index(own[0]), -run.shares[own], own[1] or ""), default=None)


def _symptom(run: _Run, before: _Run, track: Track, baseline: float) -> Symptom:
    (metric, subject), change = track, run.change(track, baseline)
    if metric == "busbw_gbps":
        detail = f"{_METRICS[metric]} is down {percent(change)}, from {baseline:.1f} to {run.values[track]:.1f} GB/s"
    else:
        figures = f", from {duration(baseline)} to {duration(run.values[track])}" * (metric != "compute_mean_ns")
        detail = f"{_METRICS[metric]} is up {percent(change)}{figures}"
    causes = (
        [subject and shortened(subject, 100)]
        if subject
        else list(_causes(run, before)) * (metric != "allreduce_mean_ns")
    )
    weight = {"step_ns": 1.0, "compute_mean_ns": 1.0, "kernel_mean_ns": run.shares[track]}.get(metric)
    return Symptom(
        run.day,
        run.run_id,
        run.job,
        "regression",
        run.job,
        detail=detail + "".join(f": {cause}" for cause in causes[:1]),
        lost_share=weight and weight * change / (1 + change),
        metric=metric,
        metric_subject=subject,
        baseline=baseline,
    )


def _causes(run: _Run, before: _Run) -> Iterator[str]:
    """The part of the step that grew most, or where that is compute, the kernel."""
    parts = {
        track[1]: value - before.values.get(track, 0)
        for track, value in run.values.items()
        if track[0] == "step_part_ns"
    }
    if (part := max(parts, key=parts.__getitem__, default=None)) in _PARTS:
        yield f"{_PARTS[part]} grew by {duration(parts[part])} a step"
    now, earlier = _kernel_times(run), _kernel_times(before)
    if not now or not earlier:
        return
    # A kernel that was not among the largest had at most the time of the least of those.
    growth = {name: time - earlier.get(name, min(earlier.values()) / 2) for name, time in now.items()}
    name, gone = max(growth, key=growth.__getitem__), sorted(earlier.keys() - now.keys(), key=earlier.__getitem__)
    overall = run.values[_COMPUTE] / before.values[_COMPUTE]
    if name not in earlier:
        yield f"{shortened(name, 100)} " + (f"took the place of {shortened(gone[-1], 100)}" if gone else "is new")
    elif now[name] / earlier[name] - 1 > max(1.15 * (overall - 1), 0.02) or len(now) == 1:
        yield f"{shortened(name, 100)} takes {percent(now[name] / earlier[name] - 1)} longer"
    elif overall > 1.02:
        yield "all of its kernels are slower"


_COMPUTE: Track = ("compute_mean_ns", None)


def _kernel_times(run: _Run) -> dict[str, float]:
    """Each large kernel's part of the run's `compute_mean_ns`."""
    if _COMPUTE not in run.values:
        return {}
    kernels = (track for track in run.values if track[0] == "kernel_mean_ns" and run.shares[track])
    return {track[1] or "": run.shares[track] * run.values[_COMPUTE] for track in kernels}


def explanations_in(symptoms: Sequence[Symptom]) -> dict[str, Explanation]:
    """By run, the costliest."""
    causes = (
        own for own in symptoms if own.check_name in ("straggler", "late_rank", "follows_job", "imbalance", "bandwidth")
    )
    return {
        own.run_id: Explanation(own.lost_share or 1, own.check_name in ("follows_job", "imbalance"))
        for own in sorted(causes, key=lambda own: own.lost_share or 1)
    }
