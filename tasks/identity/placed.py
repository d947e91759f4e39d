"""A report with its labels, and its place among the reports of its date."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from ..digest import digest_of
from ..extract.report import Report
from ..readers.contract import Process
from ..readers.registry import READERS
from .labels import Labels, labels_of
from .naming import Naming, model_named_by, name_report


@lru_cache(maxsize=4096, typed=True)
def _one_copy(value: Any) -> Any:
    return value


class Lent(NamedTuple):
    """Where a log says that one process of one capture ran."""

    position: int
    process: int
    logged: Process


class Tie(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What follows for a file from the others that share one key with it. See `ties.py`."""

    key: int
    run_date: str
    anchor: tuple[str, int] | None = None  # for a log, the URI and position of a capture of its run
    is_to_profile: bool = False  # else that is another log
    places: tuple[Lent, ...] = ()


class Placed(msgspec.Struct, frozen=True, array_like=True, gc=False):
    report: Report
    labels: Labels
    naming: Naming | None  # where it holds a capture
    run_date: str  # its own date, unless it belongs with a capture of an earlier one
    generation: int = 0  # of the reports of one URI, the highest is the file's current one
    family: str = ""  # reports that may share a run have the same
    duplicate_of: str | None = None
    ties: tuple[Tie, ...] = ()  # the one that counts first

    def __post_init__(self) -> None:
        # The driver holds a date's reports at once, and most of their text is the same from one to the next.
        self.labels.update({key: _one_copy(label) for key, label in self.labels.items()})
        for name in ("given", "sidecar", "status", "message", "notes", "format"):
            msgspec.structs.force_setattr(self.report, name, _one_copy(getattr(self.report, name)))
        for name in ("folder", "stem", "profiler") if self.naming else ():
            msgspec.structs.force_setattr(self.naming, name, _one_copy(getattr(self.naming, name)))  # type: ignore[arg-type]

    @classmethod
    def of(cls, report: Report, generation: int = 0) -> "Placed":
        labels = labels_of(report)
        naming = name_report(report, labels) if report.captures else None
        return cls(report, labels, naming, labels["date"].value, generation)

    @property
    def uri(self) -> str:
        return self.report.uri

    @property
    def own_date(self) -> str:
        return self.labels["date"].value

    @property
    def report_id(self) -> str:
        return digest_of(self.uri, self.run_date)

    @property
    def is_counted(self) -> bool:
        return self.naming is not None and self.duplicate_of is None

    @property
    def is_log(self) -> bool:
        return self.report.format in READERS and READERS[self.report.format].is_log

    @property
    def is_dump(self) -> bool:
        """Its name states its rank, and it was written at the moment that it shows."""
        return self.report.format in READERS and READERS[self.report.format].is_named_by_rank

    @property
    def anchor(self) -> tuple[str, int] | None:
        return self.ties[0].anchor if self.ties else None

    def label(self, key: str) -> str | None:
        return self.labels[key].value if key in self.labels else None

    def outside_label(self, key: str) -> str | None:
        """The label unless it came from the content, where each capture speaks for itself."""
        return self.labels[key].value if key in self.labels and self.labels[key].origin != "content" else None

    def model_of(self, position: int) -> str | None:
        outline = self.report.captures[position]
        from_path = model_named_by(self.naming) if self.naming and outline.weights else None
        return self.outside_label("model") or outline.about.model or from_path
