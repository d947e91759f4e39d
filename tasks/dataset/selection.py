"""Which reports to forget."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date


@dataclass(frozen=True)
class Selection:
    """The reports that meet all of its conditions."""

    labels: Mapping[str, str] = field(default_factory=dict)
    job: str | None = None
    run_id: str | None = None
    until: date | None = None

    def __bool__(self) -> bool:
        return bool(self.labels or self.job or self.run_id or self.until)
