"""Says what `forget` would remove."""

from collections.abc import Callable

from ..tasks.dataset.commit import Dataset
from ..tasks.dataset.forget import ForgetFilter, would_forget
from ..tasks.dataset.manifest import FORMAT_VERSION
from ..tasks.display import counted
from ..tasks.storage.store import Store

_LISTED = 20


def to_be_forgotten(store: Store, selection: ForgetFilter, migrate: Callable[[], object]) -> list[str]:
    if Dataset(store).manifest.format_version < FORMAT_VERSION:
        migrate()
    found = would_forget(Dataset(store), selection)
    if not found.days:
        return []
    period = f"on {found.days[0]}" if len(found.days) == 1 else f"from {found.days[0]} to {found.days[-1]}"
    return [
        f"To be forgotten: {counted(found.report_count, 'report')} in {counted(found.runs.total(), 'run')}, {period}",
        *(
            [f"  {counted(found.allocation_count, 'allocation')} in the scheduler's records"]
            if found.allocation_count
            else []
        ),
        *(f"  {job}: {counted(count, 'run')}" for job, count in found.runs.most_common(_LISTED)),
        *[f"  and {counted(len(found.runs) - _LISTED, 'more job')}"] * (len(found.runs) > _LISTED),
    ]
