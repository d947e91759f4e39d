"""Brings the tables in line with the reports and the settings: workers stage files, then one commit is made."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from ..derive.registry import TABLES
from ..digest import digest_of, number_of
from ..errors import PipelineError
from ..identity.models import Weights, models_in
from ..workers import WorkerDied, Workers
from .commit import Dataset
from .files import WHOLE, Staged, placeholder_name, stage_files
from .manifest import Ledger, Pending
from .objects import places_of, save_object
from .parts import is_part
from .plan import Plan, recipes
from .units import Built


class Published(NamedTuple):
    days: list[str]  # whose runs were derived
    file_count: int  # written
    failures: dict[str, str]  # by URI, why a report has no rows
    errors: list[str]  # why some rows are older than their reports or settings

    @property
    def counts(self) -> Mapping[str, int]:
        return {"dates": len(self.days), "files written": self.file_count, "errors": len(self.errors)}


def publish(dataset: Dataset, weights: Iterable[Weights], workers: Workers) -> Published:
    dataset.settle()
    manifest = dataset.manifest
    recipe = _recipe(dataset)
    days = {*manifest.stale_days, *manifest.retry_days} if recipe == manifest.recipe else set(manifest.days)
    plan = Plan(dataset, days, models_in(weights))
    steps, ledgers = plan.steps, plan.ledgers
    graph = {key: step.task for key, step in steps.items()}
    # On a night with nothing new only the findings are left, which is not worth starting a cluster for.
    is_quiet = all(unit.partition == WHOLE and not step.task.needs for step in steps.values() for unit in step.units)
    with ThreadPoolExecutor(1) as meanwhile:
        empties = meanwhile.submit(_empty_files, dataset, recipe)
        values = {key: task.call() for key, task in graph.items()} if is_quiet else workers.compute(graph)
    built: list[Built] = []
    for key, step in ((key, step) for key, step in steps.items() if step.units):
        died = [Built.failed(unit, "workers keep dying on them: give them more memory") for unit in step.units]
        built += died if isinstance(values[key], WorkerDied) else values[key]

    # Rows that move between parts would be lost, or there twice, if only one of the two were published.
    failed = next((own for own in built if own.has_failed and is_part(own.unit.name)), None)
    if failed and any(ledger.giving for ledger in ledgers.values()):
        raise PipelineError(failed.error)
    dataset.update(Pending(moves=empties.result().moves), files=manifest.files | empties.result().files)
    if built or days or recipe != manifest.recipe or empties.result().moves:
        _commit(dataset, built, {day: ledgers[day] for day in days | {own.unit.day for own in built} - {""}}, recipe)
    return Published(
        days=sorted({own.unit.partition for own in built if is_part(own.unit.name)}),
        file_count=sum(len(own.moves) for own in built),
        failures={uri: cause for own in built for uri, cause in own.failures.items()},
        errors=[own.error for own in built if own.error],
    )


def _empty_files(dataset: Dataset, recipe: str) -> Staged:
    """Every table exists, with this version's columns, even while it has no row."""
    empties = {placeholder_name(table): table.empty() for table in TABLES.values()}
    is_done = dataset.manifest.recipe == recipe and empties.keys() <= dataset.manifest.files.keys()
    return stage_files(dataset.store, {} if is_done else empties, dataset.manifest.files)


def _recipe(dataset: Dataset) -> str:
    columns = {name: table.schema.names for name, table in TABLES.items()}
    return digest_of(recipes(dataset.manifest.rules), dataset.manifest.rules.hosts, columns)


def _commit(dataset: Dataset, built: Sequence[Built], ledgers: dict[str, Ledger], recipe: str) -> None:
    manifest, by_day = dataset.manifest, defaultdict[str, list[Built]](list)
    cleared = []
    for own in built:
        by_day[own.unit.day].append(own)
        is_giving = own.unit.day and own.unit.name in ledgers[own.unit.partition].giving
        cleared += [
            name for name in own.unit.published if name not in own.receipt.files or (is_giving and name in own.moves)
        ]

    def saved(day: str) -> tuple[str, str]:
        ledger = ledgers[day]
        receipts = ledger.receipts | {own.unit.name: own.receipt for own in by_day[day]}
        kept = {name: own for name, own in receipts.items() if own.files or name in ledger.parts or not is_part(name)}
        return day, save_object(
            dataset.store, f"ledger-{day}", msgspec.structs.replace(ledger, receipts=kept, giving=[])
        )

    names = dict(dataset.store.each(saved, [day for day in ledgers if by_day[day]]))
    kinds = recipes(manifest.rules)
    undated = manifest.undated | {own.unit.key: own.receipt for own in by_day[""]}
    dataset.commit(
        Pending(
            cleared=cleared,
            moves={name: staged for own in built for name, staged in own.moves.items()},
            garbage=[place for day in names for place in places_of(manifest.days[day].ledger)],
        ),
        days=manifest.days | {day: msgspec.structs.replace(manifest.days[day], ledger=names[day]) for day in names},
        undated={key: receipt for key, receipt in undated.items() if receipt.files or key in kinds},
        recipe=recipe,
        stale_days=[],
        retry_days=sorted({own.unit.day for own in built if not own.receipt.digest} - {""}),
        lost=sorted({*manifest.lost, *(number_of(uri) for own in built for uri in own.lost)}),
        has_litter=manifest.has_litter or any(own.has_failed for own in built),
    )
