"""The one list of what to fix. The report, the summary, alerts and BI all read it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.findings import FINDING_RUNS, FINDINGS, RESOLUTIONS, SYMPTOMS
from ...digest import digest_of
from ...identity.captures import grouped
from ...options import Thresholds
from ..derivation import Derivation, Narrowing, Tables
from . import wording
from .blame import with_blame
from .cost import allocations_of, cost_of
from .episodes import Episode, Passes, Row, Symptom, episodes_of
from .slowdowns import Slowdowns, explanations_in
from .sources import source_findings

STALE_DAYS = 7
# What is about a node makes one finding, whatever the check.
_TOPICS_OF_JOBS = {
    "regression": "regression",
    "follows_job": "unbalanced_job",
    "imbalance": "unbalanced_job",
    "late_rank": "slow_rank",
    "idle": "idle_gpus",
    "transport": "socket_fallback",
    "hang": "hang",
}


def findings(
    symptoms: pa.Table,
    regressions: pa.Table,
    passed_checks: pa.Table,
    run_metrics: pa.Table,
    runs: pa.Table,
    scheduler_jobs: pa.Table,
    source_runs: pa.Table,
    resolutions: pa.Table,
    dates: Sequence[date],
    thresholds: Thresholds,
) -> Tables:
    """Evidence of a date that is not among `dates` cannot be right, and is left out."""
    said, plausible = resolutions.to_pylist(), set(dates)
    passed = [(r["subject"], r["check_name"], r["run_date"], r["run_count"]) for r in passed_checks.to_pylist()]
    passed = [row for row in passed if row[2] in plausible]
    seen = list(
        with_blame(
            [
                Symptom(**row)
                for row in symptoms.select(SYMPTOMS.dated.schema.names).to_pylist()
                if row["run_date"] in plausible
            ],
            Passes(passed),
        )
    )

    accepted = defaultdict(list)
    for row in (row for row in said if row["is_accepted"]):
        accepted[row["subject"]].append(row["last_date"])
    slowdowns = Slowdowns(thresholds.regression_change, explanations_in(seen), accepted)
    slowdowns.follow(regressions, run_metrics.filter(pc.is_in(run_metrics["run_date"], pa.array(dates, pa.date32()))))

    passes = Passes([*passed, *slowdowns.passes])
    episodes = list(_episodes([*seen, *slowdowns.symptoms], passes, said))
    evidence = pa.array(list({symptom.run_id for _, own in episodes for symptom in own.symptoms}), pa.string())
    by_id = {row["run_id"]: row for row in runs.filter(pc.is_in(runs["run_id"], evidence)).to_pylist()}
    allocations = allocations_of([own for _, episode in episodes for own in episode.symptoms], runs, scheduler_jobs)
    rows = [_finding(topic, episode, passes, by_id, allocations, max(dates)) for topic, episode in episodes]
    links = {
        (row["finding_id"], symptom.run_id): {"evidence_date": symptom.run_date, "rank": symptom.rank}
        for row, (_, episode) in zip(rows, episodes, strict=True)
        for symptom in episode.symptoms
    }
    return {
        FINDINGS.name: FINDINGS.from_rows(sorted([*rows, *source_findings(source_runs, said)], key=_most_costly_first)),
        FINDING_RUNS.name: FINDING_RUNS.from_rows(
            {"finding_id": finding_id, "run_id": run_id, **links[finding_id, run_id]}
            for finding_id, run_id in sorted(links)
        ),
    }


def _episodes(symptoms: Sequence[Symptom], passes: Passes, said: Sequence[Row]) -> Iterator[tuple[str, Episode]]:
    found = []
    for own in grouped(symptoms, lambda symptom: (_TOPICS_OF_JOBS.get(symptom.check_name), symptom.subject)):
        topic = _TOPICS_OF_JOBS.get(own[0].check_name, "node")
        resolutions = [row for row in said if (row["topic"], row["subject"]) == (topic, own[0].subject)]
        found += [(topic, episode) for episode in episodes_of(own, passes, resolutions)]
    # One hang alone is the job's finding. It is the node's once anything else speaks against that node.
    found = [(t, own) for t, own in found if own.checks != {"culprit"} or len({s.job for s in own.symptoms}) > 1]
    blamed = {symptom.run_id for _, own in found for symptom in own.of("culprit")}
    return ((t, own) for t, own in found if t != "hang" or not blamed >= {symptom.run_id for symptom in own.symptoms})


def _finding(
    topic: str, episode: Episode, passes: Passes, runs: Mapping[str, Row], allocations: Mapping[str, Row], today: date
) -> dict[str, object]:
    worded = wording.of_node(episode, passes) if topic == "node" else wording.OF_JOB[topic](episode)
    subject, first, last = episode.first.subject, episode.first.run_date, episode.last.run_date
    telling = (episode.of("straggler", "culprit") or episode.symptoms)[-1]
    run = runs.get(telling.run_id, {})
    checked = max(last, passes.latest(subject, episode.clearing_checks))
    return {
        "finding_id": digest_of(topic, subject, first)[:10],
        "kind": worded.kind,
        "subject": subject,
        "topic": topic,
        "is_open": episode.is_open,
        "is_stale": episode.is_open and checked <= today - timedelta(STALE_DAYS),
        "severity": "act" if worded.is_confirmed else "watch",
        "should_drain": topic == "node" and episode.is_open and worded.is_confirmed,
        "first_date": first,
        "last_date": last,
        "headline": worded.headline,
        "action": worded.action,
        **cost_of(episode.symptoms, runs, allocations)._asdict(),
        "run_count": len({symptom.run_id for symptom in episode.symptoms}),
        "job": telling.job,
        "team": run.get("team"),
        "cluster": run.get("cluster"),
        "owner": allocations.get(telling.run_id, {}).get("user_name"),
        "rank": telling.rank,
        "gpu": telling.gpu or next((symptom.gpu for symptom in reversed(episode.symptoms) if symptom.gpu), None),
        "metric": telling.metric,
        "metric_subject": telling.metric_subject,
        "baseline": telling.baseline,
        "latest_run_id": telling.run_id,
        "is_resolved": bool(episode.resolution),
        "note": episode.resolution and episode.resolution["note"],
    }


def _most_costly_first(row: Row) -> tuple[object, ...]:
    """A rate counts as one hour of running. Among those with no price, the confirmed come first."""
    cost = row.get("lost_gpu_hours") or row.get("lost_gpus") or 0
    return not row["is_open"], -cost, row["severity"], -row["last_date"].toordinal(), row["finding_id"]


DERIVATION = Derivation(
    "findings",
    "history",
    (
        "symptoms",
        "regressions",
        "passed_checks",
        "run_metrics",
        "runs",
        "scheduler_jobs",
        "source_runs",
        RESOLUTIONS.name,
    ),
    (FINDINGS, FINDING_RUNS),
    findings,
    settings=("regression_change",),
    narrowed={
        "passed_checks": Narrowing("subject", ["symptoms"]),
        "run_metrics": Narrowing("series", ["regressions"]),
        "runs": Narrowing("job", ["symptoms", "regressions"]),
    },
)
