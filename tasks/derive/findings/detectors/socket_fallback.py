"""A job whose traffic between hosts goes over TCP sockets."""

from ....display import job_title
from ..detector import Check, Detector
from ..evidence import Episode, History

_CHOSEN = "its settings ask for sockets"
_TRANSPORTS = f"""
SELECT run_id, job AS subject, bool_or(is_socket_fallback) AS is_bad,
    if(bool_or(is_socket_chosen), '{_CHOSEN}', NULL) AS detail
FROM rank_placements GROUP BY ALL
"""


class SocketFallback(Detector):
    kind = "socket_fallback"
    checks = (Check("transport", "stated", ["rank_placements"], _TRANSPORTS),)

    def is_confirmed(self, episode: Episode, history: History) -> bool:
        return episode.last.detail != _CHOSEN

    def headline(self, episode: Episode) -> str:
        job, why = job_title(episode.first.subject), f": {_CHOSEN}" if episode.last.detail else ""
        return f"Job {job} sends NCCL's traffic between hosts over sockets, {episode.period}{why}."

    def action(self, episode: Episode) -> str:
        if episode.last.detail:
            return "If its nodes have a faster network, take `NCCL_IB_DISABLE` or `NCCL_NET` out of its settings."
        return "Give its container the network's devices and NCCL's plug-in, and look for `NET/` in its log."


DETECTOR = SocketFallback()
