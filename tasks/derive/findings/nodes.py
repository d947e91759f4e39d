"""Merges all kinds of evidence about one node into one verdict: whether to drain it, and why."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from ...display import listed, shortened
from .detector import Detector
from .detectors import CHECKS
from .evidence import Episode, History, Symptom

_MOST_GPUS_NAMED = 16
_MOST_PROGRAMS_COMPARED = 100

Parts = Mapping[Detector, Episode]  # a node's episode by kind, in the detectors' order


def should_drain(parts: Parts, history: History) -> bool:
    symptoms = [symptom for part in parts.values() for symptom in part.symptoms]
    return (
        any(symptom.strength == "stated" for symptom in symptoms)
        or any(detector.is_confirmed(part, history) for detector, part in parts.items())
        or _has_two_witnesses([symptom for symptom in symptoms if symptom.observations])
    )


def headline(parts: Parts) -> str:
    """What the hardware states comes first."""
    in_order = sorted(parts, key=lambda detector: all(s.strength != "stated" for s in parts[detector].symptoms))
    first, *others = (detector.headline(parts[detector]) for detector in in_order)
    node = shortened(parts[in_order[0]].first.subject)
    return " ".join([f"Node {node} {first}.", *(f"It also {other}." for other in others)])


def drain_action(episode: Episode) -> str:
    gpus = sorted({symptom.gpu for symptom in episode.symptoms if symptom.gpu})
    if not gpus:
        return "Drain it, and have it checked."
    return f"Drain it, and have {'GPUs' if gpus[1:] else 'GPU'} {listed(gpus, _MOST_GPUS_NAMED)} checked."


def _has_two_witnesses(symptoms: Sequence[Symptom]) -> bool:
    """Two observations that no one other cause explains, of which at least one is of this node alone."""
    measured = [symptom for symptom in symptoms if symptom.strength == "measured"]
    in_jobs = [symptom for symptom in measured if _is_of_program(symptom)]
    witnesses = {"a job" if _is_of_program(symptom) else symptom.check_name for symptom in measured}
    witnesses |= {"shared" for symptom in symptoms if measured and symptom.strength == "shared"}
    programs = list({(s.job, s.is_job_named, s.signature): s for s in in_jobs}.values())[-_MOST_PROGRAMS_COMPARED:]
    return len(witnesses) > 1 or any(_are_different_programs(*pair) for pair in combinations(programs, 2))


def _is_of_program(symptom: Symptom) -> bool:
    return symptom.check_name in CHECKS and CHECKS[symptom.check_name].is_of_program


def _are_different_programs(one: Symptom, other: Symptom) -> bool:
    """By their stated names, or by their work. Names that were guessed from paths prove nothing."""
    if one.is_job_named and other.is_job_named and one.job != other.job:
        return True
    if not one.signature or not other.signature:
        return False
    (format_a, *work_a), (format_b, *work_b) = one.signature.split(), other.signature.split()
    return format_a == format_b and 2 * len(set(work_a) & set(work_b)) <= min(len(work_a), len(work_b))
