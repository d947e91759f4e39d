"""A job that hung."""

from .....schemas.outcomes import FAILURES
from ....display import counted, job_title, listed, shortened
from ..detector import Check, Detector
from ..evidence import Episode, History, Symptom

OTHER_CALL = "made a different call"
_HANGS = f"""
WITH hung AS (
    -- Ranks also time out after a peer has died of an error, which is then the cause.
    SELECT run_id FROM hangs UNION SELECT run_id FROM job_outcomes WHERE outcome = 'hang'
    EXCEPT SELECT run_id FROM job_outcomes WHERE outcome IN {FAILURES} AND outcome <> 'hang'
)
SELECT run_id, job AS subject, culprits.node, rank, run_id IN (FROM hung) AS is_bad,
    if(has_other_call, '{OTHER_CALL}', NULL) AS detail
FROM runs LEFT JOIN (SELECT run_id, node, rank, has_other_call FROM hangs WHERE is_culprit) AS culprits USING (run_id)
WHERE step_ns IS NOT NULL OR kernel_ns IS NOT NULL OR is_bad
"""


class Hang(Detector):
    kind = "hang"
    checks = (Check("hang", "shared", ["runs", "hangs", "job_outcomes"], _HANGS, ends_run=True),)

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return episode.count("run_id") > 1

    def headline(self, episode: Episode) -> str:
        who = "the evidence names no culprit"
        if culprits := _latest_culprits(episode):
            ranks = [f"{s.rank} on {shortened(s.node)}" if s.node else s.rank for s in culprits]
            what = OTHER_CALL if _is_the_programs(culprits) else "kept the others waiting"
            who = f"{'ranks' if ranks[1:] else 'rank'} {listed(ranks)} {what}"
        runs = counted(episode.count("run_id"), "run")
        return f"Job {job_title(episode.first.subject)} hung in {runs}, {episode.period}: {who}."

    def action(self, episode: Episode) -> str:
        if not (culprits := _latest_culprits(episode)):
            return "Turn on PyTorch's flight recorder: its dumps can name the rank."
        if _is_the_programs(culprits):
            return "Find why the program makes that rank's call differ: all ranks must make the same calls."
        return "Look at that rank's log and GPU."


def _latest_culprits(episode: Episode) -> list[Symptom]:
    return [s for s in episode.symptoms if s.run_id == episode.last.run_id and s.rank is not None]


def _is_the_programs(culprits: list[Symptom]) -> bool:
    return any(culprit.detail == OTHER_CALL for culprit in culprits)


DETECTOR = Hang()
