"""A rank whose compiled graphs differ from its peers'. Different collectives hang a job; other kernels skew it."""

from ....display import job_title, listed, shortened
from ..detector import Check, Detector
from ..evidence import Episode

_GRAPHS = """
SELECT run_id, job AS subject, rank, evidence AS detail,
    if(collectives_match IS FALSE, true, NOT matches_peers) AS is_bad
FROM graph_skew
"""


class DivergingRank(Detector):
    kind = "diverging_rank"
    checks = (Check("graph", "measured", ["graph_skew"], _GRAPHS),)

    def headline(self, episode: Episode) -> str:
        ranks = sorted({symptom.rank or 0 for symptom in episode.symptoms})
        who = f"{'Ranks' if ranks[1:] else 'Rank'} {listed(ranks)} of job {job_title(episode.first.subject)}"
        return f"{who} compiled other kernels than the rest, {episode.period}. {shortened(episode.last.detail, 300)}"

    def action(self, episode: Episode) -> str:
        return "Unless those ranks have other work to do, give all ranks the same shapes and one compile cache."


DETECTOR = DivergingRank()
