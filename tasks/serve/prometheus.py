"""A text file for the collector of Prometheus's node exporter."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..dataset.logbook import SourceOutcome
from ..display import printable
from ..storage.local import naming
from .listing import Finding


def write_metrics(
    path: str, findings: Sequence[Finding], sources: Sequence[SourceOutcome], last_success: float | None
) -> None:
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"fleetprof_{name}", meaning, labels, registry=registry)

    still_open = [finding for finding in findings if finding["is_open"]]
    by_kind = gauge("open_findings", "Findings that are open.", "kind", "severity")
    for labels, count in Counter((finding["kind"], finding["severity"]) for finding in still_open).items():
        by_kind.labels(*labels).set(count)
    gauge("nodes_to_drain", "Nodes with a confirmed, open finding.").set(sum(own["should_drain"] for own in still_open))
    is_up = gauge("source_up", "1 if all of the source could be read in the last run.", "source")
    newest = gauge("source_newest_file_timestamp_seconds", "When the source's newest file was modified.", "source")
    for source in sources:
        is_up.labels(printable(source.source)).set(not source.errors)
        if source.newest_file_at:
            newest.labels(printable(source.source)).set(source.newest_file_at.timestamp())
    gauge("last_success_timestamp_seconds", "When a run last read all of its sources; 0 if none has.").set(
        last_success or 0
    )
    with naming(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_to_textfile(path, registry)
