"""Notes: figures that are worth knowing of a dataset. What is wrong with it is only for `findings` to say."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from duckdb import DuckDBPyConnection as Database

from ...display import byte_size, counted, duration, job_title, percent, printable, shortened
from ...storage.store import Store
from ..query.database import Row, blaming_files, open_database, rows_of
from ..query.views import EVIDENCE_DAYS
from .allreduces import noisiest_jobs

_INPUTS = ("runs", "model_bytes", "layer_bytes", "noisiest_allreduces", "rank_skew")


@dataclass(frozen=True)
class Note:
    section: str  # of the page
    headline: str
    detail: str = ""  # for the page alone


def top_notes(store: Store, dates: Collection[str]) -> list[str]:
    """What is worth knowing of the latest of `dates`, beside the table `findings`."""
    with blaming_files(store), open_database(store, sorted(dates)[-EVIDENCE_DAYS:], needed=_INPUTS) as database:
        return [printable(note.headline) for note in fleet_notes(database)]


def fleet_notes(database: Database) -> list[Note]:
    return [note for kind in (_all_clear, _allreduce, _model) for note in kind(database)]


def _all_clear(database: Database) -> Iterator[Note]:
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
        yield Note("ranks", f"Cannot tell whether {ranks} in {runs} held a job back.", row["evidence"] or "")
    if row["clear"] and not row["named"]:
        runs = counted(row["clear"], "other judged run" if row["doubted"] else "judged run")
        yield Note("ranks", f"No rank held its job back in the {runs}.")
    elif row["runs"] and not row["clear"] and not row["doubted"]:
        yield Note("ranks", "No run could be judged for stragglers: that takes times from two or more ranks.")


def _allreduce(database: Database) -> Iterator[Note]:
    for row in noisiest_jobs(database, most=1):
        if row["lost_share"] is None:
            size = f"by {percent(row['within_cv'])} of its {duration(row['mean_ns'])} mean"
        else:
            size = f"that takes {percent(row['lost_share'])} of its kernel time"
        if row["is_estimated"]:
            size += " (estimated)"
        if row["note"] and not row["why"]:
            size += f", but {row['note']}"
        headline = f"All-reduce varies most in job {job_title(row['job'])}, on {row['run_date']}: {size}."
        yield Note("allreduce", " ".join(filter(None, [headline, row["why"], _since_when(row)])))


def _since_when(job: Row) -> str:
    if not job["noisy_since"]:
        has_recovered = job["is_noisy"] and job["latest_share"] is not None
        return f"On {job['last_date']} it was quiet again." if has_recovered else ""
    if not job["was_never_quiet"]:
        return f"It has been noisy since {job['noisy_since']}."
    return f"It has been noisy since {job['noisy_since']} at least." if job["noisy_since"] < job["last_date"] else ""


def _model(database: Database) -> Iterator[Note]:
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
        yield Note("models", f"{headline}: {shares}; {layers}.")
