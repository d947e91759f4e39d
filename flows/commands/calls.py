"""What several commands do."""

from typing import TYPE_CHECKING

from ...tasks.errors import UsageError

if TYPE_CHECKING:
    from ...tasks.storage.store import Store
    from ..request import Request
    from ..summary import Summary


def label_pairs(labels: list[str] | None) -> dict[str, str]:
    if wrong := [label for label in labels or () if "=" not in label]:
        raise UsageError(f"--label takes KEY=VALUE, not {wrong[0]!r}")
    return dict(label.split("=", 1) for label in labels or ())


def existing(dataset: str, config: str | None, s3_endpoint: str | None) -> "Store":
    from ..opening import existing_store

    return existing_store(dataset, config, s3_endpoint)


def run_plainly(request: "Request") -> "Summary":
    from ..pipeline import run_pipeline
    from ..progress import Progress

    return run_pipeline(request, Progress())
