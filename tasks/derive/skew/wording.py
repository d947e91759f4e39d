"""The sentences that explain a verdict."""

from typing import Any

from ...display import counted, duration, printable
from .comparison import Comparison
from .rules import Rule

# By the name of the rule that held.
REASONS = {
    "lacks_calls": "its trace lacks collectives that its peers recorded",
    "is_victim": "it was itself held up in communication, or its peers' wait cost them nothing",
    "is_victim_or_late_before_capture": "one step does not show whether it was late by itself: capture three or more",
    "paused_once": "the gap comes from one pause, not from a lasting fault",
    "takes_turns": "the delay moves from rank to rank between steps: that is uneven work, and no rank's fault",
    "is_too_short": "the capture is too short to tell this from chance: capture three steps or more",
    "is_within_noise": "the ranks' steps vary too much to tell this from chance: capture more steps",
    "may_have_drawn_heavy_batches": "only some launches are slow, as with heavy batches: capture a longer timeline",
    "shows_in_sends_only": "only pipeline sends show this, and they do not tell who is late",
    "keeps_nobody_waiting": "it is much slower by itself, though no captured collective shows its peers waiting for it",
    "started_late": "it came late to the only step, as it would with a late host or a profiler that started late",
    "is_late_after_first_step": "it is late in every step after the first: capture more steps",
    "noise_could_hide_fault": "the ranks' kernel times vary enough to hide a fault: capture more steps",
    # Summaries
    "waits_for_later_rank": "it waits for a later rank too, and a summary cannot tell how late it is by itself",
    "rests_on_one_launch": "the gap is all in one launch, and the capture is short: capture three steps or more",
    "is_part_of_a_step": "it captured less than its peers, and perhaps no whole step: capture three steps or more",
    "may_be_chance": "a summary cannot tell this gap from uneven steps or pauses: capture a timeline",
    "may_be_counted_often": "overlapped collectives count one small delay many times over: capture a timeline",
}
NO_PEERS = "Cannot tell: no other captured rank runs the same kernels."
NO_TIMES = "Cannot tell: the reports give no kernel times for this rank."
NO_CALLS = "Cannot tell: its timeline has no collectives."
POOR_MATCH = "Cannot tell: too few of its collectives line up with those of its peers."
TYPICAL_STEP = "These figures are scaled from its median step, since another rank paused."
COMPANIONS = "Its peers here are the ranks that keep its pace: the others do not wait for it."
WAIT_ALONE = "A summary overstates waits that overlap compute: confirm with a timeline before draining its node."
_NAME_LENGTH = 80

Row = dict[str, Any]


def verdict(found: Comparison, rule: Rule[Any] | None, cause: str | None, *notes: str) -> Row:
    """Columns of `rank_skew`. Where no rule holds, a rank is named if it has a `cause`."""
    figures = _figures(found)
    if rule:
        opening = "Cannot tell" if rule.is_straggler is None else "Not named"
        evidence = f"{opening}: {figures}; but {REASONS[rule.name]}."
    else:
        evidence = f"Straggler: {figures}. {_advice(found, cause)}." if cause else f"Not late: {figures}."
    return {
        "is_straggler": rule.is_straggler if rule else cause is not None,
        "cause": None if rule else cause,
        "evidence": " ".join([evidence, *notes]),
        "late_share": found.late_share,
        "compute_ratio": found.compute_ratio,
        "peer_count": found.peer_count,
    }


def lone_stage(own_wait_share: float, others_wait_share: float, is_cleared: bool) -> Row:
    figures = f"it waits {own_wait_share:.0%} of its time and the median other rank {others_wait_share:.0%}"
    if is_cleared:
        return {"is_straggler": False, "evidence": f"Not late: no other rank runs this pipeline stage, but {figures}."}
    reason = "no other node runs this stage, which may simply have more work"
    return {"is_straggler": None, "evidence": f"Cannot tell: {figures}, but {reason}."}


def hidden_wait(kernel: str) -> Row:
    name = printable(kernel if len(kernel) <= _NAME_LENGTH else f"{kernel[:_NAME_LENGTH]}…")
    evidence = (
        f"Cannot tell: `{name}` takes far longer on some ranks than on others, as a collective would. "
        "If it is one, add a `[[kernels]]` pattern for it."
    )
    return {"is_straggler": None, "cause": None, "cost_ns": None, "evidence": evidence}


def _figures(found: Comparison) -> str:
    peer = "its peer" if found.peer_count == 1 else f"the median of its {counted(found.peer_count, 'peer')}"
    parts = []
    if found.late_share is not None and found.own_wait_ns is not None and found.peer_wait_ns is not None:
        parts.append(
            f"it waited {duration(found.own_wait_ns)} in collectives and {peer} {duration(found.peer_wait_ns)}, "
            f"out of {duration(found.captured_ns)} (late share {found.late_share:.1%})"
        )
    if found.compute_ratio is not None:
        whose = "theirs" if parts else f"those of {peer}"
        parts.append(f"its other kernels take {found.compute_ratio:.2f} times as long as {whose}")
    return ", and ".join(parts)


def _advice(found: Comparison, cause: str | None) -> str:
    if found.excess_compute_ns is None:
        return "The capture has no compute kernels to tell why"
    extra, delay = duration(max(found.excess_compute_ns, 0)), duration(found.delay_ns)
    if cause == "slow_kernels":
        return f"Its kernels ran {extra} longer: check its GPU's clocks, cooling and share of the work"
    return f"Kernels explain only {extra} of its {delay} delay: check its CPU, data loading and I/O"
