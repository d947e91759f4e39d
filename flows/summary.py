"""What one call of the pipeline did, and the words for it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..tasks.dataset.logbook import SourceOutcome
from ..tasks.dataset.publish import Published
from ..tasks.display import counted, listed, printable, shortened
from ..tasks.errors import PipelineError
from ..tasks.extract.record import Recorded
from ..tasks.extract.selection import Discovered, Selection
from ..tasks.serve.alerts import Change
from ..tasks.serve.listing import Finding
from .request import Request

_LISTED = 10
_FINDINGS_LISTED = 5
_STATUSES = ("ok", "partial", "empty", "duplicate", "unrecognized", "failed")
_SKIPPED = ("outside the dates", "left for the next run", "forgotten", "unchanged")
_USABLE = ("ok", "partial", "duplicate")
_BAD = ("failed", "partial", "unrecognized", "empty")


@dataclass
class Summary:
    dataset: str
    is_dry_run: bool = False
    is_strict: bool = False
    report: str | None = None
    sources: list[SourceOutcome] = field(default_factory=list)
    files_found: int = 0
    statuses: Counter[str] = field(default_factory=Counter)  # of the files read
    problems: list[tuple[str, str, str]] = field(default_factory=list)  # status, file, cause
    earlier_problems: int = 0  # files that were bad before, and have not changed
    skipped: Counter[str] = field(default_factory=Counter)  # files, by the reason
    by_products: list[str] = field(default_factory=list)
    retention_refusal: str | None = None
    errors: list[str] = field(default_factory=list)  # why some rows are older than their reports
    warnings: list[str] = field(default_factory=list)
    planned: list[tuple[str, str, str]] = field(default_factory=list)  # reason, run date, file
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    job_endings: str | None = None
    changes: list[Change] = field(default_factory=list)  # what changed in the findings since a flow last ran

    @classmethod
    def of(cls, request: Request) -> "Summary":
        report = str(request.report) if request.report else None
        return cls(str(request.dataset), request.dry_run, request.strict, report)

    def add_listing(self, found: Discovered) -> None:
        self.sources, self.files_found = list(found.sources.values()), len(found.files)

    def add_plan(self, selection: Selection) -> None:
        self.planned = [
            (chosen.reason, chosen.likely_date if chosen.is_date_sure else "?", chosen.file.uri.removeprefix("file://"))
            for chosen in (*selection.to_relabel, *selection.to_read)
        ]

    def add_reports(self, recorded: Recorded) -> None:
        self.statuses, self.earlier_problems = Counter(recorded.statuses.values()), recorded.earlier_problems
        self.skipped, self.by_products, self.warnings = recorded.skipped, recorded.by_products, recorded.warnings

    def add_tables(self, recorded: Recorded, published: Published) -> None:
        """A report that was read can still fail when its rows are derived."""
        failed = dict.fromkeys(published.failures.keys() & recorded.statuses.keys(), "failed")
        problems = recorded.problems | {uri: ("failed", cause) for uri, cause in published.failures.items()}
        self.statuses = Counter((recorded.statuses | failed).values())
        self.problems = [(status, uri.removeprefix("file://"), cause) for uri, (status, cause) in problems.items()]
        self.earlier_problems = recorded.earlier_problems + len(published.failures) - len(failed)
        self.errors = published.errors

    @property
    def outside_window(self) -> int:
        return self.skipped["outside the dates"]

    @property
    def source_errors(self) -> list[str]:
        return [source.message for source in self.sources if source.message]

    @property
    def is_complete(self) -> bool:
        return not (self.source_errors or self.errors or self.retention_refusal)

    @property
    def strict_failure(self) -> str | None:
        bad = self.earlier_problems + sum(self.statuses[status] for status in _BAD)
        return f"{counted(bad, 'report')} could not be read in full (--strict)" if self.is_strict and bad else None

    @property
    def failure(self) -> str | None:
        """Why the exit status is 1."""
        causes = (source_failure(self.sources), *self.errors, self.retention_refusal, self.strict_failure)
        return next(filter(None, causes), None)

    @property
    def nothing_usable(self) -> str | None:
        """Says so if the sources could be listed, and none of their files has given rows, now or before."""
        has_rows = any(self.statuses[status] for status in _USABLE) or any(s.latest_run_date for s in self.sources)
        if has_rows or self.skipped["forgotten"] or self.is_dry_run or self.source_errors or not self.sources:
            return None
        if not self.files_found:
            return "No file was usable: the sources hold none."
        if self.outside_window and not self.statuses:
            return "No file was usable: none is of the dates asked for."
        if self.skipped["unchanged"] > self.earlier_problems:
            return None
        return "No file was usable. `fleetprof inspect FILE` says what a file is, and why it gives no rows."

    def lines(self) -> list[str]:
        lines = self._plan() if self.is_dry_run else self._outcome()
        if len(errors := self.source_errors) > 1:
            lines += _section("Sources not read", errors, "source_runs")
        if self.retention_refusal not in (None, self.failure):
            lines += ["", str(self.retention_refusal)]
        return [printable(line) for line in lines]

    def _plan(self) -> list[str]:
        return [
            *(f"{reason:<10} {day:<10}  {file}" for reason, day, file in self.planned),
            *self.warnings,
            f"Would read {len(self.planned):,} of {counted(self.files_found, 'file')}. Nothing was written.",
        ]

    def _outcome(self) -> list[str]:
        counts = {status: self.statuses[status] for status in _STATUSES} | {why: self.skipped[why] for why in _SKIPPED}
        tally = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        lines = [counted(self.files_found, "file") + (f": {tally}" if tally else "")]
        if self.nothing_usable:
            lines.append(self.nothing_usable)
        if examples := ", ".join(sorted({uri.rpartition("/")[2] for uri in self.by_products})[:3]):
            lines.append(f"Of the unrecognized, {len(self.by_products):,} are what any job leaves, such as {examples}")
        if self.job_endings:
            lines.append(self.job_endings)
        worst_first = sorted(self.problems, key=lambda row: (_BAD.index(row[0]) if row[0] in _BAD else -1, row))
        return [
            *lines,
            *_section("Problems", [f"{status}: {file}: {cause}" for status, file, cause in worst_first], "reports"),
            *_section("Rows left as they were", self.errors if self.errors[1:] else [], "pipeline_runs"),
            *_section("Warnings", self.warnings, "runs"),
            *_section("Findings", self.findings, "findings"),
            *_section("Notes", self.notes, "runs"),
            "",
            f"Dataset: {self.dataset}",
            *([f"Report: {self.report}"] if self.report else []),
        ]


class Incomplete(PipelineError):
    """What could be read was published, but not all could."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.summary.failure or ""


def source_failure(sources: Iterable[SourceOutcome]) -> str | None:
    errors = [source.message for source in sources if source.message]
    if len(errors) > 1:
        return f"{len(errors):,} sources could not be read; the first: {errors[0]}"
    return errors[0] if errors else None


def finding_lines(open_findings: Sequence[Finding]) -> list[str]:
    lines = [finding["headline"] for finding in open_findings[:_FINDINGS_LISTED]]
    if more := open_findings[_FINDINGS_LISTED:]:
        lines.append(f"`fleetprof findings` lists {len(more):,} more.")
    if unlisted := [shortened(finding["subject"]) for finding in more if finding["should_drain"]]:
        lines.append(f"Among those, {listed(unlisted)} should be drained.")
    return lines


def _section(title: str, items: list[str], table: str) -> list[str]:
    more = [f"  and {len(items) - _LISTED:,} more: see the table {table}"] if items[_LISTED:] else []
    return ["", title, *(f"  - {item}" for item in items[:_LISTED]), *more] if items else []
