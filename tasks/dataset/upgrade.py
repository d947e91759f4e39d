"""Brings a dataset that an older version wrote up to date, before anything is added to it."""

from .. import identity
from ..identity.entries import Entry
from ..workers import Workers
from .catalog import Catalog
from .commit import Dataset
from .format1 import migrate
from .manifest import FORMAT_VERSION


def upgrade(dataset: Dataset, workers: Workers) -> None:
    """Migrates an older format, and groups the stored reports by this version's rules. It reads no source."""
    if dataset.manifest.format_version < FORMAT_VERSION:
        migrate(dataset, workers)
    if dataset.manifest.identity == identity.VERSION:
        return
    for day in sorted(dataset.manifest.days):
        catalog = Catalog(dataset)
        for entry in list(catalog.entries(day).values()):
            fresh = Entry.of(entry.report)
            stays = fresh.stated_date == entry.stated_date or entry.key in catalog.entries(fresh.run_date)
            run_date = day if stays else fresh.run_date
            catalog.remove(entry)
            catalog.add(entry.replace(labels=fresh.labels, naming=fresh.naming, links=(), run_date=run_date))
        catalog.save()
    dataset.commit(identity=identity.VERSION)
