"""The reports of some run dates, open for change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec

from ..digest import number_of
from ..extract.report import StoredAt
from ..identity.families import place
from ..identity.placed import Placed
from ..identity.run_dates import dates_across_midnight, dates_of_renderings, midnight_near
from .commit import Dataset
from .index import DayIndex, Index, content_number
from .manifest import Day, Ledger, Pending
from .objects import load_object, places_of, save_object
from .parts import assign_parts, weight_of
from .tying import changed_ties

Parts = dict[str, list[Placed]]


@dataclass
class _OpenDay:
    ledger: Ledger
    stored: Parts
    reports: dict[str, Placed]  # by URI
    forgotten: list[Placed] = field(default_factory=list)


class Catalog:
    """`save` hands the changes to the dataset, whose next commit makes them true."""

    def __init__(self, dataset: Dataset, index: Index) -> None:
        self._dataset = dataset
        self._index = index
        self._days: dict[str, _OpenDay] = {}
        self._touched: list[Placed] = []
        self._unused: list[StoredAt] = []

    def reports(self, day: str) -> Mapping[str, Placed]:
        return self._open(day).reports

    def add(self, placed: Placed) -> None:
        self._open(placed.run_date).reports[placed.uri] = placed
        self._touched.append(placed)
        self.discard(placed)  # in case a later one takes its place

    def remove(self, placed: Placed) -> None:
        del self._open(placed.run_date).reports[placed.uri]
        self._touched.append(placed)

    def forget(self, placed: Placed) -> None:
        """Only hashes stay, by which the file is known if it is listed again."""
        own = self._open(placed.run_date)
        own.reports.pop(placed.uri, None)
        own.forgotten.append(placed)
        self.discard(placed)

    def discard(self, placed: Placed) -> None:
        """Erases its facts, unless a report of an open date refers to them."""
        self._unused += filter(None, [placed.report.facts])

    def save(self, reports_to_come: Mapping[str, int] | None = None) -> list[Placed]:
        """Returns all reports of the dates that changed."""
        self._keep_runs_together()
        self._tie_logs()
        after = {day: self._parts(own, (reports_to_come or {}).get(day, 0)) for day, own in self._days.items()}
        changed = [day for day, own in self._days.items() if own.forgotten or after[day] != own.stored]
        giving = _giving({day: self._days[day].stored for day in changed}, {day: after[day] for day in changed})
        saved = self._dataset.store.each(lambda day: self._save(day, after[day], giving[day]), changed)

        manifest = self._dataset.manifest
        held = {placed.report.facts for own in self._days.values() for part in own.stored.values() for placed in part}
        live = {placed.report.facts for own in self._days.values() for placed in own.reports.values()}
        erased = sorted(at for at in held.union(self._unused) - live if at)
        garbage = [place for _, _, replaced in saved for name in replaced for place in places_of(name)]
        self._dataset.update(
            Pending(erased=erased, garbage=garbage),
            days=manifest.days | {day: names for day, (names, _, _) in zip(changed, saved, strict=True)},
            stale_days=sorted({*manifest.stale_days, *changed}),
        )
        for day, (_, index, _) in zip(changed, saved, strict=True):
            self._index.replace(day, index)
        return [placed for day in changed for part in after[day].values() for placed in part]

    def _open(self, day: str) -> _OpenDay:
        if day not in self._days:
            store, ledger = self._dataset.store, self._dataset.ledgers([day])[day]
            parts = store.each(lambda name: load_object(store, name, list[Placed]), ledger.parts.values())
            reports = {placed.uri: placed for part in parts for placed in part}
            self._days[day] = _OpenDay(ledger, dict(zip(ledger.parts, parts, strict=True)), reports)
        return self._days[day]

    def _keep_runs_together(self) -> None:
        for midnight in sorted(set(filter(None, map(midnight_near, self._touched)))):
            days = (str(midnight - timedelta(1)), str(midnight))
            near = [
                placed for day in days for placed in self.reports(day).values() if midnight_near(placed) == midnight
            ]
            self._move(dates_across_midnight(near))
        twins = {placed.naming.twin for placed in self._touched if placed.naming}
        stored = self._index.twins(twins)
        for day, _ in stored:
            self._open(day)
        added = {(placed.uri, placed.generation) for placed in self._touched}
        renderings = (
            placed
            for day, own in self._days.items()
            for placed in own.reports.values()
            if placed.naming and placed.naming.twin in twins
            if (placed.uri, placed.generation) in added or (day, number_of(placed.uri)) in stored
        )
        current = {placed.uri: placed for placed in sorted(renderings, key=lambda placed: placed.generation)}
        self._move(dates_of_renderings(list(current.values())))

    def _tie_logs(self) -> None:
        touched = [*self._touched, *(placed for own in self._days.values() for placed in own.forgotten)]
        for before, after in changed_ties(touched, self._index, list(self._days), self.reports):
            self._open(before.run_date).reports[before.uri] = msgspec.structs.replace(before, ties=after.ties)
            self._move([(self.reports(before.run_date)[before.uri], after.run_date)])

    def _move(self, dates: Iterable[tuple[Placed, str]]) -> None:
        for placed, day in list(dates):
            if placed.uri not in self.reports(day):  # Otherwise it is there, or that date has its own version.
                self.remove(placed)
                self.add(msgspec.structs.replace(placed, run_date=day))

    def _parts(self, own: _OpenDay, reports_to_come: int) -> Parts:
        reports = place(own.reports.values())
        earlier = {placed.family: name for name, part in own.stored.items() for placed in part}
        names, parts = assign_parts(reports, earlier, reports_to_come), defaultdict(list)
        for placed in reports:
            parts[names[placed.family]].append(placed)
        return dict(parts)

    def _save(self, day: str, parts: Parts, giving: set[str]) -> tuple[Day, DayIndex, list[str]]:
        """The date's new objects, its index, and the objects that they replace."""
        store, own, before = self._dataset.store, self._days[day], self._dataset.manifest.days.get(day)

        def saved(name: str) -> tuple[str, str]:
            is_same = parts[name] == own.stored.get(name)
            return name, own.ledger.parts[name] if is_same else save_object(store, f"reports-{day}", parts[name])

        reports = [placed for part in parts.values() for placed in part]
        reports.sort(key=lambda placed: placed.uri)
        ledger = Ledger(
            parts=dict(store.each(saved, sorted(parts))),
            receipts=own.ledger.receipts,
            giving=sorted(giving.union(own.ledger.giving) & own.ledger.receipts.keys()),
            packs=sorted({placed.report.facts.pack for placed in reports if placed.report.facts}),
            weights={name: sum(map(weight_of, part)) for name, part in parts.items()},
        )
        index = DayIndex.of(
            reports, own.forgotten, load_object(store, before.index, DayIndex) if before else DayIndex()
        )
        names = Day(save_object(store, f"ledger-{day}", ledger), save_object(store, f"index-{day}", index), bool(parts))
        replaced = set(own.ledger.parts.values()) - set(ledger.parts.values())
        return names, index, [*replaced, *((before.ledger, before.index) if before else ())]


def _giving(before: Mapping[str, Parts], after: Mapping[str, Parts]) -> dict[str, set[str]]:
    """By date, the parts that held a file, or the rows of some content, that another part now holds."""

    def holdings(reports: Sequence[Placed]) -> set[object]:
        return {placed.uri for placed in reports} | {content_number(placed) for placed in reports if placed.is_counted}

    lost = {
        (day, name): holdings(part) - holdings(after[day].get(name, ()))
        for day, parts in before.items()
        for name, part in parts.items()
        if part != after[day].get(name)
    }
    kept = (
        set().union(*(holdings(part) for parts in after.values() for part in parts.values()))
        if any(lost.values())
        else set()
    )
    giving: dict[str, set[str]] = defaultdict(set)
    for (day, name), gone in lost.items():
        if not gone.isdisjoint(kept):
            giving[day].add(name)
    return giving
