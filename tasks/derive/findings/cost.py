"""What an episode costs, in GPU-hours."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...groups import grouped
from .detectors import CHECKS
from .evidence import Row, Symptom

_NS_PER_HOUR = 3.6e12


class Cost(NamedTuple):
    lost_gpu_hours: float | None = None
    lost_gpus: float | None = None
    cost_basis: str | None = None


class _Loss(NamedTuple):
    gpu_ns: float
    is_scheduled: bool  # timed by the scheduler, and not by a log


class Prices:
    """Knows the GPUs and the hours of the runs that are evidence."""

    def __init__(self, symptoms: Sequence[Symptom], tables: Mapping[str, pa.Table]) -> None:
        run_ids = pa.array({symptom.run_id for symptom in symptoms}, pa.string())

        def by_run(name: str) -> dict[str | None, Row]:
            rows = tables[name].filter(pc.is_in(tables[name]["run_id"], run_ids))
            return {row["run_id"]: row for row in rows.to_pylist()}

        self._runs, self._outcomes, self._allocations = map(by_run, ("runs", "job_outcomes", "run_allocations"))

    def allocation_of(self, run_id: str | None) -> Row:
        return self._allocations.get(run_id, {})

    def cost_of(self, symptoms: Sequence[Symptom]) -> Cost:
        costliest_last = sorted(symptoms, key=lambda symptom: symptom.lost_share or 0)
        shares = {s.run_id: s.lost_share for s in costliest_last if s.run_id and s.lost_share}
        ended = {s.run_id for s in symptoms if s.run_id and s.check_name in CHECKS and CHECKS[s.check_name].ends_run}
        losses = [
            *self._slowed(shares),
            *map(self._ended, sorted(ended)),
            *(_Loss(s.lost_gpu_hours * _NS_PER_HOUR, True) for s in symptoms if s.lost_gpu_hours),
        ]
        rate = median(share * self._gpus(run_id) for run_id, share in shares.items()) if shares else None
        if not (losses := [loss for loss in losses if loss.gpu_ns]):
            return Cost(None, rate, "rate" if shares else None)
        basis = "scheduler" if any(loss.is_scheduled for loss in losses) else "log"
        return Cost(sum(loss.gpu_ns for loss in losses) / _NS_PER_HOUR, rate, basis)

    def _slowed(self, shares: Mapping[str, float]) -> list[_Loss]:
        """Several captures of one allocation count its hours once."""
        return [
            _Loss(
                fmean(shares[run_id] for run_id in runs) * self._gpus(runs[0]) * max(map(self._nanoseconds, runs)),
                runs[0] in self._allocations,
            )
            for runs in grouped(sorted(filter(self._nanoseconds, shares)), self._allocation_id)
        ]

    def _ended(self, run_id: str) -> _Loss:
        """A failure costs the time after the run's last step, and the steps that had to be repeated."""
        if allocation := self.allocation_of(run_id):
            lost_ns = (allocation["stalled_ns"] or 0) + (allocation["redone_ns"] or 0)
            return _Loss(lost_ns * self._gpus(run_id), True)
        outcome = self._outcomes.get(run_id, {})
        if not (outcome.get("failed_at") and outcome["last_step_ended_at"]):
            return _Loss(0, False)
        seconds = max((outcome["failed_at"] - outcome["last_step_ended_at"]).total_seconds(), 0)
        return _Loss(seconds * 1e9 * self._gpus(run_id), False)

    def _gpus(self, run_id: str) -> int:
        run = self._runs.get(run_id, {})
        return int(self.allocation_of(run_id).get("gpu_count") or run.get("world_size") or run.get("rank_count") or 1)

    def _nanoseconds(self, run_id: str) -> int:
        return int(self.allocation_of(run_id).get("elapsed_ns") or self._runs.get(run_id, {}).get("logged_ns") or 0)

    def _allocation_id(self, run_id: str) -> str:
        return self.allocation_of(run_id).get("allocation_id") or self._runs[run_id]["scheduler_id"] or run_id
