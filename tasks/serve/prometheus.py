"""A text file for the collector of Prometheus's node exporter."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..dataset.logbook import SourceOutcome
from ..display import printable
from ..storage.local import naming
from .listing import Finding

_OF_SOURCES = {
    "source_up": "1 if all of the source could be read in the last run over all sources.",
    "source_newest_file_timestamp_seconds": "When the source's newest file was modified.",
}


def write_metrics(
    path: str, findings: Sequence[Finding], sources: Sequence[SourceOutcome] | None, last_success: float | None
) -> None:
    """With no `sources`, as after a backfill, their gauges keep the values that the file has."""
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile
    from prometheus_client.parser import text_string_to_metric_families

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"fleetprof_{name}", meaning, labels, registry=registry)

    still_open = [finding for finding in findings if finding["is_open"]]
    by_kind = gauge("open_findings", "Findings that are open.", "kind", "severity")
    for labels, count in Counter((finding["kind"], finding["severity"]) for finding in still_open).items():
        by_kind.labels(*labels).set(count)
    to_drain = sum(finding["should_drain"] for finding in still_open)
    gauge("nodes_to_drain", "Nodes with a confirmed, open finding.").set(to_drain)
    succeeded = gauge("last_success_timestamp_seconds", "When a run last read all configured sources; 0 if none has.")
    succeeded.set(last_success or 0)

    of_sources = {f"fleetprof_{name}": gauge(name, meaning, "source") for name, meaning in _OF_SOURCES.items()}
    is_up, newest = of_sources.values()
    for source in sources or ():
        is_up.labels(printable(source.source)).set(not source.errors)
        if source.newest_file_at:
            newest.labels(printable(source.source)).set(source.newest_file_at.timestamp())
    with naming(path):
        if sources is None and Path(path).exists():
            for family in text_string_to_metric_families(Path(path).read_text(encoding="utf-8")):
                for sample in family.samples if family.name in of_sources else ():
                    of_sources[family.name].labels(**sample.labels).set(sample.value)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_to_textfile(path, registry)
