"""What the dataset says, in plain sentences."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from duckdb import DuckDBPyConnection as Database

from ...display import byte_size, counted, duration, printable
from ...storage.store import Store
from ..query.database import Row, blaming_files, keep_in_memory, open_database, rows_of
from ..query.views import EVIDENCE_DAYS, SLOW_BANDWIDTH
from .wording import metric_name, metric_value, percent, shortened

Severity = Literal["act", "watch", "note"]

SILENT_DAYS = 3
_SEVERITIES: tuple[Severity, ...] = ("act", "watch", "note")
_OF_A_KIND = 3
_NOISY_CV = 0.5
_REUSED = ("runs", "model_bytes", "stragglers", "worst_nodes", "latest_regressions", "noisiest_allreduces")
NEEDED = (*_REUSED, "layer_bytes", "graph_skew", "rank_skew")
_CAUSES = {"slow_kernels": ": its kernels run slowly", "late_host": ": its host launches work late"}


@dataclass(frozen=True)
class Finding:
    severity: Severity
    section: str  # of the page
    headline: str
    detail: str = ""


def top_findings(store: Store, dates: Collection[str] | None, limit: int = 5) -> list[str]:
    """The headlines for the latest of `dates`. Each section's first finding is chosen before any section's second."""
    latest = None if dates is None else sorted(dates)[-EVIDENCE_DAYS:]
    with blaming_files(store), open_database(store, latest, needed=NEEDED) as database:
        found = by_importance(fleet_findings(database))
    seen: Counter[str] = Counter()
    turns = []
    for position, finding in enumerate(found):
        seen[finding.section] += 1
        turns.append((seen[finding.section], position))
    chosen = sorted(position for _, position in sorted(turns)[:limit])
    return [printable(found[position].headline) for position in chosen]


def by_importance(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: _SEVERITIES.index(finding.severity))


def fleet_findings(database: Database) -> list[Finding]:
    keep_in_memory(database, _REUSED)
    kinds = (_nodes, _regressions, _ranks, _graphs, _all_clear, _allreduce, _model)
    return [finding for kind in kinds for finding in kind(database)]


def _nodes(database: Database) -> Iterator[Finding]:
    nodes = rows_of(database, "FROM worst_nodes")
    suspects = [row for row in nodes if row["is_suspect"]]
    for row in suspects[:_OF_A_KIND]:
        severity: Severity = "note" if not row["is_current"] else "act" if _is_confirmed(row) else "watch"
        yield Finding(severity, "nodes", _node_headline(row), " ".join(_node_details(row)))
    if others := sum(row["is_current"] for row in suspects[_OF_A_KIND:]):
        yield Finding("watch", "nodes", f"There is also evidence against {counted(others, 'other node')}.")
    if failed := [row["node"] for row in nodes if row["failed_benchmark_runs"] and row["is_current"]]:
        who = f"Node {shortened(failed[0])}" if len(failed) == 1 else counted(len(failed), "node")
        yield Finding("watch", "nodes", f"{who} took part in nccl-tests that failed or gave wrong values.")


def _is_confirmed(row: Row) -> bool:
    if row["straggler_jobs"] and row["slow_benchmark_days"]:
        return True
    # In a large fleet, some busy node is named twice by chance.
    is_often_late = row["straggler_jobs"] > 1 and 10 * row["straggler_runs"] >= row["judged_runs"]
    return bool(is_often_late or (row["slow_benchmark_days"] > 1 and row["benchmark_node_count"] == 1))


def _node_headline(row: Row) -> str:
    node, when = f"Node {shortened(row['node'])}", _period(row["first_bad_date"], row["last_bad_date"])
    if not row["straggler_jobs"]:
        share, hosts = percent(row["worst_busbw_ratio"]), row["benchmark_node_count"] or 1
        caveat = f", in a test of {hosts:,} hosts, of which any may be the slow one" if hosts > 1 else ""
        return f"{node} fell to {share} of comparable nodes' nccl-tests bandwidth, {when}{caveat}."
    share = f"{row['straggler_runs']:,} of its {row['judged_runs']:,} judged runs"
    if row["judged_runs"] == 1:
        share = "its only judged run"
    cause = _CAUSES.get(row["cause"], "")
    if row["straggler_jobs"] > 1:
        return f"{node} held back {row['straggler_jobs']} different jobs, in {share}, {when}{cause}."
    return f"{node} (rank {row['rank']}) held back job {shortened(row['job'])}, in {share}, {when}{cause}."


def _node_details(row: Row) -> Iterator[str]:
    if not row["straggler_jobs"]:
        yield f"It was at or under {percent(SLOW_BANDWIDTH)} on {counted(row['slow_benchmark_days'], 'day')}."
        return
    if names := [str(row[name]) for name in ("pci_bus_id", "gpu_uuid", "device") if row[name] is not None]:
        yield f"The late rank was on its GPU {names[0]}."
    if row["cost_ns"]:
        yield f"Its peers lost {duration(row['cost_ns'])} of captured GPU time."
    if row["slow_benchmark_days"]:
        yield f"Its nccl-tests bandwidth fell to {percent(row['worst_busbw_ratio'])} of its peers'."
    if row["assessment"] == "one_job":
        yield "One job cannot tell a slow node from uneven work: run nccl-tests or another job there before draining."


def _ranks(database: Database) -> Iterator[Finding]:
    """Stragglers that point at no node."""
    query = f"""
    SELECT job, rank, follows_job, count(*) AS runs, count(*) OVER () AS ranks,
        min(run_date) AS first_date, max(run_date) AS last_date,
        first(stragglers ORDER BY run_date DESC, late_share DESC, run_id) AS latest
    FROM stragglers WHERE node IS NULL OR follows_job GROUP BY job, rank, follows_job
    ORDER BY last_date DESC, max(late_share) DESC, job, rank LIMIT {_OF_A_KIND}
    """
    ranks = rows_of(database, query)
    for row in ranks:
        job, latest, when = shortened(row["job"]), row["latest"], _period(row["first_date"], row["last_date"])
        if row["follows_job"]:
            headline = f"Job {job} is unbalanced: its rank {row['rank']} is late on whichever node it runs, {when}."
            yield Finding("watch", "ranks", headline, "Look at that rank's work, not at the hardware.")
        else:
            cause = _CAUSES.get(latest["cause"], "")
            headline = f"Rank {row['rank']} held back job {job} in {counted(row['runs'], 'run')}, {when}{cause}."
            yield Finding("watch", "ranks", headline, f"{latest['evidence']} Its reports name no node.")
    if ranks and (others := ranks[0]["ranks"] - len(ranks)):
        yield Finding("watch", "ranks", f"The view `stragglers` lists {counted(others, 'more late rank')}.")


def _graphs(database: Database) -> Iterator[Finding]:
    query = """
    SELECT job, rank, evidence FROM graph_skew JOIN runs USING (run_id, run_date)
    WHERE NOT matches_peers OR NOT collectives_match ORDER BY collectives_match, run_date DESC, run_id, rank LIMIT 1
    """
    for row in rows_of(database, query):
        headline = f"Rank {row['rank']} of job {shortened(row['job'])} does not run the same kernels as its peers."
        yield Finding("watch", "ranks", headline, row["evidence"] or "")


def _all_clear(database: Database) -> Iterator[Finding]:
    """A run is clear only if all of its ranks are: the one that could not be judged may be the late one."""
    query = """
    WITH doubts AS (
        SELECT run_id, run_date, count(*) - count(is_straggler) AS ranks, max(late_share) AS late_share,
            first(evidence ORDER BY is_straggler IS NOT NULL, late_share DESC, rank) AS evidence
        FROM rank_skew WHERE compute_ns IS NOT NULL GROUP BY run_id, run_date
        HAVING count(*) > 1 AND ranks > 0 AND bool_or(is_straggler) IS NOT TRUE)
    SELECT count(job) AS runs, sum(straggler_count) AS named,
        count(straggler_count) FILTER (ranks IS NULL) AS clear,
        count(ranks) AS doubted, sum(ranks) AS ranks,
        first(evidence ORDER BY ranks IS NULL, run_date DESC, doubts.late_share DESC, run_id) AS evidence
    FROM runs LEFT JOIN doubts USING (run_id, run_date)
    """
    (row,) = rows_of(database, query)
    if row["doubted"]:
        runs, ranks = counted(row["doubted"], "run"), counted(row["ranks"], "rank")
        yield Finding("note", "ranks", f"Cannot tell whether {ranks} in {runs} held a job back.", row["evidence"] or "")
    if row["clear"] and not row["named"]:
        runs = counted(row["clear"], "other judged run" if row["doubted"] else "judged run")
        yield Finding("note", "ranks", f"No rank held its job back in the {runs}.")
    elif row["runs"] and not row["clear"] and not row["doubted"]:
        yield Finding(
            "note", "ranks", "No run could be judged for stragglers: that takes times from two or more ranks."
        )


def _regressions(database: Database) -> Iterator[Finding]:
    # One finding a job, on its most telling metric: a slower step usually comes with slower kernels and all-reduces.
    query = """
    WITH suspects AS (
        SELECT run_id, min(node) AS suspect
        FROM (
            SELECT run_id, node FROM stragglers WHERE NOT follows_job
            UNION ALL SELECT run_id, node FROM latest_regressions WHERE metric = 'busbw_gbps'
        ) SEMI JOIN (FROM worst_nodes WHERE is_suspect) USING (node) GROUP BY run_id
    )
    SELECT *, count(*) OVER (PARTITION BY job) - 1 AS others
    FROM latest_regressions LEFT JOIN suspects USING (run_id) WHERE is_open
    QUALIFY row_number() OVER (
        PARTITION BY job
        ORDER BY ['step_ns', 'busbw_gbps', 'model_bytes', 'kernel_mean_ns', 'allreduce_mean_ns'].list_position(metric),
            run_date DESC, abs(change) DESC, series, subject
    ) = 1
    ORDER BY run_date DESC, metric = 'allreduce_within_cv', onset_date DESC, abs(change) DESC, job
    """
    jobs = rows_of(database, query)
    alone, beside = [row for row in jobs if not row["suspect"]], [row for row in jobs if row["suspect"]]
    yield from map(_regression, alone[:_OF_A_KIND])
    if others := alone[_OF_A_KIND:]:
        yield Finding("watch", "regressions", f"{counted(len(others), 'other job')} regressed too.", _moves(others))
    if beside:
        nodes = sorted({row["suspect"] for row in beside})
        where = f"node {shortened(nodes[0])}" if len(nodes) == 1 else f"one of {len(nodes):,} suspect nodes"
        headline = f"{counted(len(beside), 'job')} regressed while running on {where}."
        yield Finding("watch", "regressions", headline, _moves(beside))


def _regression(row: Row) -> Finding:
    before, now = (metric_value(row[name], row["metric"]) for name in ("baseline", "value"))
    when = f"{'regressed on' if row['onset_date'] == row['run_date'] else 'has been worse since'} {row['onset_date']}"
    headline = (
        f"Job {shortened(row['job'])} {when}: {_move(row)}, "
        f"from {before} to {now}{' (estimated)' if row['is_estimated'] else ''}."
    )
    detail = f"The baseline is the median of {row['baseline_runs']} earlier runs."
    detail += f" The run was on {shortened(row['node'])}." if row["node"] else ""
    detail += f" {counted(row['others'], 'other metric')} moved too." if row["others"] else ""
    return Finding("watch" if row["metric"] == "allreduce_within_cv" else "act", "regressions", headline, detail)


def _move(row: Row) -> str:
    return f"{metric_name(row)} is {'up' if row['change'] > 0 else 'down'} {percent(abs(row['change']))}"


def _moves(rows: list[Row]) -> str:
    listed = "; ".join(f"{shortened(row['job'])}: {_move(row)}" for row in rows[:_OF_A_KIND])
    return listed + ("; and more." if rows[_OF_A_KIND:] else ".")


def _allreduce(database: Database) -> Iterator[Finding]:
    query = f"""
    FROM noisiest_allreduces WHERE within_cv IS NOT NULL
    QUALIFY run_date > max(run_date) OVER () - {EVIDENCE_DAYS} ORDER BY within_cv DESC, run_id LIMIT 1
    """
    for row in rows_of(database, query):
        headline = (
            f"All-reduce varies most in job {shortened(row['job'])}, on {row['run_date']}: by "
            f"{percent(row['within_cv'])} of its {duration(row['mean_ns'])} mean"
            f"{' (estimated)' if row['is_estimated'] else ''}{', but ' + row['note'] if row['note'] else ''}."
        )
        if (share := row["wait_variance_share"]) is None:
            detail = "Where a report records no message sizes, a mix of sizes counts as variation too."
        elif share > 0.5:
            detail = "Most of it is waiting for late ranks."
        else:
            detail = "Most of it is in the transfer itself, which points at the network."
        is_noisy = share is not None and row["within_cv"] >= _NOISY_CV and not row["note"]
        yield Finding("watch" if is_noisy else "note", "allreduce", headline, detail)


def _model(database: Database) -> Iterator[Finding]:
    query = """
    WITH largest AS (FROM model_bytes WHERE block_bytes > 0 ORDER BY total_bytes DESC, model, variant LIMIT 1)
    SELECT model, largest.total_bytes, is_shard, largest.is_complete, layer_count,
        sum(mlp_bytes) / largest.total_bytes AS mlp_share,
        sum(attention_bytes) / largest.total_bytes AS attention_share,
        first(layer_index ORDER BY layers.total_bytes DESC, layer_index) AS heaviest,
        max(layers.total_bytes) AS heaviest_bytes, median(layers.total_bytes) AS median_bytes
    FROM largest JOIN layer_bytes AS layers USING (model, variant)
    WHERE layers.total_bytes > 0 GROUP BY 1, 2, 3, 4, 5
    """
    for row in rows_of(database, query):
        size = f"{'' if row['is_complete'] else 'at least '}{byte_size(row['total_bytes'])}"
        shares = f"{percent(row['mlp_share'] or 0)} in MLPs, {percent(row['attention_share'] or 0)} in attention"
        layers = f"its {counted(row['layer_count'], 'layer')} hold up to {byte_size(row['heaviest_bytes'])} each"
        if row["heaviest_bytes"] > 1.1 * row["median_bytes"]:
            layers = (
                f"layer {row['heaviest']} is the heaviest, at {byte_size(row['heaviest_bytes'])} "
                f"against a median of {byte_size(row['median_bytes'])}"
            )
        headline = f"The largest model, {shortened(row['model'])}, is {size}{' a rank' if row['is_shard'] else ''}"
        yield Finding("note", "models", f"{headline}: {shares}; {layers}.")


def ingestion_findings(database: Database) -> Iterator[Finding]:
    sources = rows_of(database, f"FROM source_freshness WHERE status <> 'ok' OR silent_days >= {SILENT_DAYS}")
    if failed := [row for row in sources if row["status"] != "ok"]:
        headline = f"{counted(len(failed), 'source')} could not be read at the last try."
        yield Finding("act", "ingestion", headline, failed[0]["message"] or "")
    if silent := [row for row in sources if row["status"] == "ok" and row["node"]]:
        headline = f"{counted(len(silent), 'node')} sent nothing for {SILENT_DAYS} days or more."
        yield Finding("watch", "ingestion", headline, f"The longest silence is {shortened(silent[0]['node'])}'s.")
    query = "SELECT count(*) AS files, max(run_date) AS latest FROM reports WHERE status IN ('failed', 'partial')"
    (row,) = rows_of(database, query)
    if row["files"]:
        headline = f"{counted(row['files'], 'report')} could not be read in full, most recently for {row['latest']}."
        yield Finding("note", "ingestion", headline)


def _period(first: object, last: object) -> str:
    return f"on {last}" if first == last else f"from {first} to {last}"
