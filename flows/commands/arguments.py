"""The command line's arguments and options."""

from datetime import date
from enum import StrEnum
from typing import Annotated

from typer import Argument, BadParameter, Option


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a date such as 2026-12-24") from None


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


_CONFIG = "A fleet.toml."

Sources = Annotated[
    list[str] | None, Argument(metavar="SOURCE...", help="Files, folders, archives, or URLs such as s3:// and sftp://.")
]
Dataset = Annotated[str, Argument(metavar="DATASET", help="A folder or an s3:// prefix.")]
Out = Annotated[str | None, Option(metavar="DATASET", help="The dataset: a folder or an s3:// prefix.")]
Config = Annotated[str, Option(metavar="FILE", help=_CONFIG)]
Defaults = Annotated[str | None, Option(metavar="FILE", help="A fleet.toml that gives all other settings.")]
Since = Annotated[date | None, Option(parser=_day, metavar="DATE", help="First run date, included.")]
Until = Annotated[date | None, Option(parser=_day, metavar="DATE", help="Last run date, included.")]
Force = Annotated[bool, Option("--force", help="Read files again even if they have not changed.")]
DryRun = Annotated[bool, Option("--dry-run", help="List the files that would be read, and write nothing.")]
Strict = Annotated[bool, Option("--strict", help="Exit with 1 if any report is partial, empty, unknown or failed.")]
Layout = Annotated[str | None, Option(metavar="PATTERN", help="Labels from the path, as in '{date}/{run}/{node}/**'.")]
Labels = Annotated[list[str] | None, Option("--label", metavar="KEY=VALUE", help="A label for every file. Repeatable.")]
Workers = Annotated[int | None, Option(metavar="N", help="Local Dask workers. Default: one a core, at most 16.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler, not a local cluster.")]
S3Endpoint = Annotated[str | None, Option(metavar="URL", help="For MinIO and the like. Default: AWS_ENDPOINT_URL.")]
