"""One run's balanced step, the cause of the difference and its stragglers' prices, where the model can be trusted."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import model
from .work import Work

_MOST_ERROR = 0.10  # A model that misses the real step by more does not describe the job.
_MOST_DOUBT = 0.05  # An unexplained share of the step up to this does not change the answer.
# Past these shares, the waits may conceal another bottleneck.
_MOST_IDLE = 0.25  # of the balanced step
_MOST_TRANSFER = 0.5  # of the balanced step
_MOST_HIDDEN = 0.5  # of a rank's compute
_LEAST_IMBALANCE = 0.05  # A smaller loss is within the model's error, and gets no cause.


class Estimate(NamedTuple):
    balanced_step_ns: int
    imbalance_cause: str | None
    recoverable_shares: dict[int, float]  # by straggler


def estimate(work: Work, ranks: pa.Table) -> Estimate | None:
    """`ranks` has the verdicts and `step_ns` of all the run's ranks."""
    real_ns = float(np.nanmedian(ranks["step_ns"].to_numpy()))
    modelled = ranks.take(np.searchsorted(ranks["rank"].to_numpy(), work.ranks))
    is_straggler = _where(modelled["is_straggler"], True)
    if not _are_verdicts_enough(work, modelled, ranks):
        return None
    work = model.as_run(work, _where(modelled["cause"], "late_host"))
    repaired = model.repaired(work, is_straggler)
    unpaused = model.without_pauses(repaired)
    even = model.with_even_ranks(unpaused)
    balanced = model.with_even_stages(even)
    run_ns, repaired_ns, unpaused_ns, steady_ns, even_ns, balanced_ns = map(
        model.step_ns, (work, repaired, unpaused, model.with_even_batches(unpaused), even, balanced)
    )
    # What the model leaves unexplained is not called imbalance, nor is a loss that the real step does not show.
    known_ns = min(run_ns, real_ns)
    is_balanced = known_ns < (1 + _LEAST_IMBALANCE) * balanced_ns
    if not _is_trusted(balanced, real_ns, run_ns, balanced_ns) or (is_balanced and ranks["is_straggler"].null_count):
        return None
    losses = {
        "slow_rank": run_ns - repaired_ns,
        "uneven_batches": unpaused_ns - steady_ns,
        "uneven_stages": even_ns - balanced_ns,
    }
    return Estimate(
        round(real_ns * min(balanced_ns / known_ns, 1)),
        None if is_balanced else _cause(losses, run_ns - balanced_ns),
        _prices(work, repaired, is_straggler, 1 - repaired_ns / known_ns),
    )


def _are_verdicts_enough(work: Work, modelled: pa.Table, ranks: pa.Table) -> bool:
    is_straggler, is_cleared = (_where(modelled["is_straggler"], verdict) for verdict in (True, False))
    has_all_stragglers = is_straggler.sum() == _where(ranks["is_straggler"], True).sum()
    if not has_all_stragglers or not all(is_cleared[stage].any() for stage in work.stages):
        return False
    # A rank with no verdict that is slow in every step may have slower hardware, and not more work.
    usual = model.typical(work, work.compute, is_cleared)[work.stage]
    is_always_slow = (work.compute > (1 + _MOST_DOUBT) * usual).all(axis=1)
    return not (is_always_slow & ~is_straggler & ~is_cleared).any()


def _cause(losses: dict[str, float], total_ns: float) -> str | None:
    """The largest loss, unless more is lost to what has no name: pauses, or a slow rank that was not proven."""
    cause = max(losses, key=lambda cause: losses[cause])
    return cause if losses[cause] > total_ns - sum(losses.values()) else None


def _where(column: pa.ChunkedArray, value: bool | str) -> np.ndarray:
    return np.asarray(pc.fill_null(pc.equal(column, value), False))


def _is_trusted(balanced: Work, real_ns: float, run_ns: float, balanced_ns: float) -> bool:
    compute, idle, transfer, hidden, unsplit = (
        float(np.median(model.typical(balanced, times).max(axis=0)))
        for times in (balanced.compute, balanced.idle, balanced.transfer, balanced.hidden, balanced.unsplit)
    )
    gives_real_step = balanced_ns > 0 and abs(run_ns - real_ns) <= _MOST_ERROR * real_ns
    sees_all_waits = unsplit <= _MOST_DOUBT * real_ns
    # Waits let a busy host catch up and keep ranks from contending, and slow compute hides transfers.
    may_hide_more = (
        idle > _MOST_IDLE * balanced_ns or transfer > _MOST_TRANSFER * balanced_ns or hidden > _MOST_HIDDEN * compute
    )
    return gives_real_step and sees_all_waits and not (may_hide_more and run_ns > (1 + _MOST_DOUBT) * balanced_ns)


def _prices(work: Work, repaired: Work, is_straggler: np.ndarray, share: float) -> dict[int, float]:
    """Stragglers hide each other. The worst is priced at the repair of all, the others by their share of its delay."""
    delays = np.median(work.compute + work.idle - repaired.compute - repaired.idle, axis=1)[is_straggler]
    prices = share * delays / delays.max(initial=1)
    return {
        int(rank): float(price)
        for rank, price, delay in zip(work.ranks[is_straggler], prices, delays, strict=True)
        if delay > 0 and share > 0
    }
