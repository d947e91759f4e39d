"""What one call of the pipeline did."""

from collections import Counter
from dataclasses import dataclass, field

from ..tasks.dataset.logbook import SourceOutcome
from ..tasks.dataset.publish import Published
from ..tasks.display import counted, printable
from ..tasks.errors import PipelineError
from ..tasks.extract.record import Recorded
from ..tasks.serve.alerts import Change
from .request import Request

_LISTED = 10
_STATUSES = ("ok", "partial", "empty", "duplicate", "unrecognized", "failed")
_SKIPPED = ("outside the dates", "left for the next run", "forgotten", "unchanged")
_BAD = ("failed", "partial", "unrecognized", "empty")


@dataclass
class Summary:
    dataset: str
    is_dry_run: bool = False
    is_strict: bool = False
    sources: list[SourceOutcome] = field(default_factory=list)
    files_found: int = 0
    statuses: Counter[str] = field(default_factory=Counter)  # of the files read
    problems: list[tuple[str, str, str]] = field(default_factory=list)  # status, file, cause
    earlier_problems: int = 0  # files that were bad before, and have not changed
    skipped: Counter[str] = field(default_factory=Counter)  # files, by the reason
    by_products: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # why some rows are older than their reports
    warnings: list[str] = field(default_factory=list)
    planned: list[tuple[str, str, str]] = field(default_factory=list)  # reason, run date, file
    findings: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)  # the findings that opened or closed since a flow last ran
    report: str | None = None

    @classmethod
    def of(cls, request: Request) -> "Summary":
        return cls(
            str(request.dataset),
            request.dry_run,
            request.strict,
            report=str(request.report) if request.report else None,
        )

    @property
    def outside_window(self) -> int:
        return self.skipped["outside the dates"]

    @property
    def source_errors(self) -> list[str]:
        return [source.message for source in self.sources if source.message]

    @property
    def failure(self) -> str | None:
        """Why the exit status is 1."""
        if errors := self.source_errors:
            return (
                errors[0] if len(errors) == 1 else f"{len(errors):,} sources could not be read; the first: {errors[0]}"
            )
        if self.errors:
            return self.errors[0]
        if self.is_strict and (bad := self.earlier_problems + sum(self.statuses[status] for status in _BAD)):
            return f"{counted(bad, 'report')} could not be read in full (--strict)"
        return None

    def lines(self) -> list[str]:
        lines = self._plan() if self.is_dry_run else self._outcome()
        if len(errors := self.source_errors) > 1:
            lines += _section("Sources not read", errors, "source_runs")
        return [printable(line) for line in lines]

    def _plan(self) -> list[str]:
        lines = [f"{reason:<10} {day:<10}  {file}" for reason, day, file in self.planned]
        return [
            *lines,
            *self.warnings,
            f"Would read {len(self.planned):,} of {counted(self.files_found, 'file')}. Nothing was written.",
        ]

    def _outcome(self) -> list[str]:
        counts = {
            **{status: self.statuses[status] for status in _STATUSES},
            **{why: self.skipped[why] for why in _SKIPPED},
        }
        tally = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        worst_first = sorted(self.problems, key=lambda row: (_BAD.index(row[0]) if row[0] in _BAD else -1, row))
        examples = ", ".join(sorted({uri.rpartition("/")[2] for uri in self.by_products})[:3])
        return [
            counted(self.files_found, "file") + f": {tally}" * bool(tally),
            *[f"Of the unrecognized, {len(self.by_products):,} are what any job leaves, such as {examples}"]
            * bool(examples),
            *_section("Problems", [f"{status}: {file}: {cause}" for status, file, cause in worst_first], "reports"),
            *_section("Rows left as they were", self.errors if self.errors[1:] else [], "pipeline_runs"),
            *_section("Warnings", self.warnings, "runs"),
            *_section("Findings", self.findings, ""),
            "",
            f"Dataset: {self.dataset}",
            *([f"Report: {self.report}"] if self.report else []),
        ]

    def record(self, ingested: Recorded, published: Published) -> None:
        failed = dict.fromkeys(published.failures.keys() & ingested.statuses.keys(), "failed")
        problems = ingested.problems | {uri: ("failed", cause) for uri, cause in published.failures.items()}
        self.statuses = Counter((ingested.statuses | failed).values())
        self.problems = [(status, uri.removeprefix("file://"), cause) for uri, (status, cause) in problems.items()]
        self.earlier_problems = ingested.earlier_problems + len(published.failures) - len(failed)
        self.skipped, self.by_products = ingested.skipped, ingested.by_products
        self.warnings, self.errors = ingested.warnings, published.errors


class Incomplete(PipelineError):
    """What could be read was published, but not all could."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.summary.failure or ""


def _section(title: str, items: list[str], table: str) -> list[str]:
    more = [f"  and {len(items) - _LISTED:,} more: see the table {table}"] if items[_LISTED:] else []
    return ["", title, *(f"  - {item}" for item in items[:_LISTED]), *more] if items else []
